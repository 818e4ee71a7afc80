//! What paths alone say about an agent's files.

use std::path::{Path, PathBuf};

use super::database::RowLog;

/// Every agent's layout is asked about every path, so it answers only for names that are clearly its agent's.
pub trait Layout: Sync {
    /// A file that lies among the logs and is none. It is read only if the user names it.
    fn is_auxiliary(&self, _path: &Path) -> bool {
        false
    }

    /// The table to read if this file is a SQLite database. `is_named` says that the user named the file.
    fn row_log(&self, _path: &Path, _is_named: bool) -> Option<&'static RowLog> {
        None
    }

    /// The small file that describes a child's file.
    fn sidecar(&self, _child: &Path) -> Option<PathBuf> {
        None
    }

    /// Where to look for children of a main file that the user named, among those of other conversations:
    /// a folder, and how many levels below it.
    fn shared_folder(&self, _main: &Path) -> Option<(PathBuf, usize)> {
        None
    }

    /// Whether a file in a shared folder is worth a look.
    fn may_be_child(&self, _path: &Path) -> bool {
        false
    }

    /// The folder that holds this main file's children and no others.
    fn own_folder(&self, _main: &Path) -> Option<PathBuf> {
        None
    }

    /// The main file of a child in such a folder. Where this is known, idle children stay out of memory.
    fn main_of_child(&self, _child: &Path) -> Option<PathBuf> {
        None
    }

    /// The same for such a folder, and for the folders just above and below it.
    fn main_of_folder(&self, _folder: &Path) -> Option<PathBuf> {
        None
    }
}

/// Several layouts as one: the first answer counts.
impl Layout for Vec<&'static dyn Layout> {
    fn is_auxiliary(&self, path: &Path) -> bool {
        self.iter().any(|layout| layout.is_auxiliary(path))
    }

    fn row_log(&self, path: &Path, is_named: bool) -> Option<&'static RowLog> {
        self.iter().find_map(|layout| layout.row_log(path, is_named))
    }

    fn sidecar(&self, child: &Path) -> Option<PathBuf> {
        self.iter().find_map(|layout| layout.sidecar(child))
    }

    fn shared_folder(&self, main: &Path) -> Option<(PathBuf, usize)> {
        self.iter().find_map(|layout| layout.shared_folder(main))
    }

    fn may_be_child(&self, path: &Path) -> bool {
        self.iter().any(|layout| layout.may_be_child(path))
    }

    fn own_folder(&self, main: &Path) -> Option<PathBuf> {
        self.iter().find_map(|layout| layout.own_folder(main))
    }

    fn main_of_child(&self, child: &Path) -> Option<PathBuf> {
        self.iter().find_map(|layout| layout.main_of_child(child))
    }

    fn main_of_folder(&self, folder: &Path) -> Option<PathBuf> {
        self.iter().find_map(|layout| layout.main_of_folder(folder))
    }
}
