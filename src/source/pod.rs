//! The kubelet's layout of container logs.

use std::path::Path;

use super::file_name;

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
        let (restarts, rest) = file_name(path).split_once('.')?;
        restarts.parse::<u32>().ok().filter(|_| rest.starts_with("log"))?;
        let mut folders = path.iter().rev().skip(1).map(|name| name.to_str());
        let (container, pod) = (folders.next()??, folders.next()??);
        let [namespace, name, uid] = pod.split('_').collect::<Vec<_>>().try_into().ok()?;
        Some(Self { namespace, name, uid, container })
    }
}
