//! The commands that read an input once, tested through the binary.

#[path = "../support/mod.rs"]
mod support;

#[test]
fn showcase_has_a_root() {
    assert!(support::export(&support::stream("showcase"), &[]).iter().any(|span| span.is_root()));
}
