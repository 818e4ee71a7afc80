//! Has the linker put the code that a daemon runs in one place.
//!
//! Linux maps a program in pieces of 64 kB or more. The quarter of the code that a daemon uses is otherwise spread over
//! nearly all of them, and is most of its resident memory. `scripts/order_code.py` writes the list.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=code-order.ld");
    let is = |name: &str, value: &str| var(name).is_ok_and(|own| own == value);
    // Some other linkers, such as mold, refuse the script.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_default_linker = var("RUSTC_LINKER").is_err() && !flags.contains("link");
    if is("PROFILE", "release") && is("TARGET", "x86_64-unknown-linux-gnu") && has_default_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/code-order.ld", var("CARGO_MANIFEST_DIR").unwrap_or_default());
    }
}
