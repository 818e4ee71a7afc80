//! Finds input files, follows them through rotation, and hands out their bytes.

mod chunk;
mod compressed;
pub mod database;
mod file;
mod files;
mod layout;
mod merge;
mod notifier;
mod parts;
mod path;
pub mod pipe;
mod pod;
mod queue;
mod roots;
mod rotation;
mod shorten;

pub use chunk::{Chunk, measure_line};
pub use compressed::{Unpacker, is_compressed};
pub use file::{FileId, InnerPosition, Inode, Membership, Position, Role, TrackedFile, path_hash, version_of};
pub use files::Files;
pub use layout::Layout;
pub use notifier::Notifier;
pub use path::{file_name, folders_above};
pub use pod::Pod;
pub use roots::{Found, MatchKind, Roots};
