//! Pingpong.
fn main(){}
