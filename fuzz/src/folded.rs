//! Folded stacks, and on to every output.

pub use crate::pprof::run;

pub fn seeds() -> Vec<Vec<u8>> {
    let text = "# two threads\r\napp;main;parse 30\r\n\r\napp;[cut];f(int)_[i];write_[k]\t2.5\r\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![text.into(), utf16]
}
