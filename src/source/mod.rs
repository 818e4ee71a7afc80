//! Finds input files, follows them through rotation, and hands out their bytes.

mod family;
mod file;
mod files;
mod notifier;
pub mod pipe;
mod queue;
mod roots;
mod rotation;
mod window;

pub use file::{FileId, Inode, Role, TrackedFile, path_hash, version_of};
pub use files::Files;
pub use notifier::Notifier;
pub use roots::{Found, Reach, Roots};
pub use window::{Fill, Window};
