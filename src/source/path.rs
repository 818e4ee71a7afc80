//! Splits the paths of inputs. Those have no doubled or trailing slash, so searching their bytes is enough, and is much
//! quicker than `Path`'s components.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Empty if it is not UTF-8.
pub fn file_name(path: &Path) -> &str {
    split(path).map_or(path, |(_, name)| name).to_str().unwrap_or_default()
}

/// The folders above a path, nearest first.
pub fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    std::iter::successors(split(path), |(folder, _)| split(folder)).map(|(folder, _)| folder)
}

fn split(path: &Path) -> Option<(&Path, &Path)> {
    let bytes = path.as_os_str().as_bytes();
    let slash = memchr::memrchr(b'/', bytes).filter(|_| bytes != b"/")?;
    Some((from_bytes(&bytes[..slash.max(1)]), from_bytes(&bytes[slash + 1..])))
}

/// The part of `path` below `base`, which is empty if they are the same.
pub fn below<'a>(base: &Path, path: &'a Path) -> Option<&'a Path> {
    let base = base.as_os_str().as_bytes();
    let rest = path.as_os_str().as_bytes().strip_prefix(base.strip_suffix(b"/").unwrap_or(base))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix(b"/") }.map(from_bytes)
}

fn from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[test]
fn it_agrees_with_the_standard_library() {
    let paths = ["/", "/a", "/ab", "/a/b", "/a/b.c/d.jsonl"].map(Path::new);
    for path in paths {
        assert!(folders_above(path).eq(path.ancestors().skip(1)));
        assert!(path.file_name().is_none_or(|name| name == file_name(path)));
        assert_eq!(paths.map(|base| below(base, path)), paths.map(|base| path.strip_prefix(base).ok()));
    }
}
