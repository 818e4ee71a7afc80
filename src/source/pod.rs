//! The kubelet's layout of container logs.

use std::path::Path;

/// The container that a log under `…/pods/<namespace>_<pod>_<uid>/<container>/<restarts>.log` belongs to.
#[derive(Debug, PartialEq, Eq)]
pub struct Pod<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub container: &'a str,
}

impl<'a> Pod<'a> {
    pub fn of(path: &'a Path) -> Option<Self> {
        let mut names = path.iter().rev().map(|name| name.to_str());
        let (file, container, pod) = (names.next()??, names.next()??, names.next()??);
        file.split_once(".log")?.0.parse::<u32>().ok()?;
        let [namespace, name, uid] = pod.split('_').collect::<Vec<_>>().try_into().ok()?;
        Some(Self { namespace, name, uid, container })
    }
}
