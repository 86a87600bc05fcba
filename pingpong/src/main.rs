//! Pingpong.
fn main() {}
