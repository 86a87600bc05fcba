//! A grid that grows with the ranks, from a plan's `grid_per_rank`.

use anyhow::{Result, ensure};

const FLAGS_2D: [&str; 2] = ["-W", "-H"];
const FLAGS_3D: [&str; 3] = ["-x", "-y", "-z"];

fn names(share: &[u32], benchmark: &str) -> &'static [&'static str] {
    match share.len() {
        2 if benchmark == "jacobi3d" => &FLAGS_3D[..2],
        3 => &FLAGS_3D,
        _ => &FLAGS_2D,
    }
}

/// Checks a rank's `share` against the benchmark, and against the `words` that the plan gives it.
pub fn check<'a>(share: &[u32], benchmark: &str, words: impl Iterator<Item = &'a String>) -> Result<()> {
    let words = Vec::from_iter(words);
    // A model of whole columns grows only in x and y.
    let has_depth = words.iter().any(|word| word.starts_with("-z"));
    let (is_valid, form) = match benchmark {
        "jacobi3d" => {
            (share.len() == 3 || (share.len() == 2 && has_depth), "[64, 64, 64], or [64, 64] beside -z")
        }
        "jacobi-overdecomp" => (share.len() == 2, "[512, 512]"),
        _ => (matches!(share.len(), 2 | 3), "[512, 512] or [64, 64, 64]"),
    };
    ensure!(
        is_valid && !share.contains(&0),
        "`grid_per_rank` needs a size above 0 for each axis, such as {form}"
    );
    for word in words {
        let is_size = names(share, benchmark).iter().chain(&["--grid-"]).any(|name| word.starts_with(name));
        ensure!(!is_size, "`grid_per_rank` and {word} both set the grid; remove one");
    }
    Ok(())
}

/// The flags for a grid of one `share` for each rank. Each prime factor of `ranks`, from the largest down, multiplies
/// the shortest side. So the grid stays compact, and a block that divides the share divides it.
pub fn flags(share: &[u32], benchmark: &str, ranks: u32) -> Vec<String> {
    let mut sides: Vec<_> = share.iter().copied().map(u64::from).collect();
    for factor in prime_factors(ranks).into_iter().rev() {
        if let Some(shortest) = sides.iter_mut().min() {
            *shortest *= u64::from(factor);
        }
    }
    names(share, benchmark)
        .iter()
        .zip(sides)
        .flat_map(|(&name, side)| [name.to_owned(), side.to_string()])
        .collect()
}

fn prime_factors(mut number: u32) -> Vec<u32> {
    let mut factors = Vec::new();
    while number > 1 {
        let factor = (2..=number.isqrt()).find(|&factor| number.is_multiple_of(factor)).unwrap_or(number);
        factors.push(factor);
        number /= factor;
    }
    factors
}
