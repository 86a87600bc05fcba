//! The results as the manual defines them, computed as plainly as possible and with no code of the suite's.

/// The cell, then its neighbours: left, right, up, down, front and back.
pub type Cells = [f64; 7];

/// The 2D rule.
pub fn jacobi([centre, left, right, up, down, ..]: Cells) -> f64 {
    (left + right + up + down + centre) * 0.2
}

/// The one-way rule.
pub fn upwind([centre, left, _, up, ..]: Cells) -> f64 {
    (left + up) * 0.25 + centre * 0.5
}

/// The 3D rule.
pub fn jacobi3d(cells: Cells) -> f64 {
    cells.into_iter().reduce(|sum, cell| sum + cell).unwrap() * 0.142857
}

pub(crate) fn mix(z: u64) -> u64 {
    let z = (z ^ z >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d049bb133111eb);
    z ^ z >> 31
}

/// The start of the cell with this number, from 1.
pub(crate) fn noise(seed: u64, number: u64) -> f64 {
    (mix(mix(seed).wrapping_add(number)) >> 11) as f64 / 2f64.powi(53)
}

/// The field after `steps` updates of noise, in row-major order.
pub fn run(size: [u32; 3], periodic: bool, seed: u64, steps: u32, rule: impl Fn(Cells) -> f64) -> Vec<f64> {
    let [w, h, d] = size.map(i64::from);
    let mut field: Vec<_> = (1..=(w * h * d) as u64).map(|n| noise(seed, n)).collect();
    for _ in 0..steps {
        let at = |x: i64, y: i64, z: i64| match periodic
            || (0..w).contains(&x) && (0..h).contains(&y) && (0..d).contains(&z)
        {
            true => field[((z.rem_euclid(d) * h + y.rem_euclid(h)) * w + x.rem_euclid(w)) as usize],
            false => 1.0,
        };
        let next = |n: i64| {
            let (x, y, z) = (n % w, n / w % h, n / w / h);
            rule([
                at(x, y, z),
                at(x - 1, y, z),
                at(x + 1, y, z),
                at(x, y - 1, z),
                at(x, y + 1, z),
                at(x, y, z - 1),
                at(x, y, z + 1),
            ])
        };
        field = (0..w * h * d).map(next).collect();
    }
    field
}

/// The `digest` column.
pub fn digest(field: &[f64]) -> String {
    format!(
        "{:#018x}",
        (1..).zip(field).fold(0u64, |sum, (n, cell)| sum.wrapping_add(mix(mix(n) ^ cell.to_bits())))
    )
}

/// The header and the cells of a `.npy` file.
pub fn read_npy(path: &std::path::Path) -> (String, Vec<f64>) {
    let bytes = std::fs::read(path).unwrap();
    assert_eq!(&bytes[..7], b"\x93NUMPY\x01");
    let (header, cells) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
    let header = String::from_utf8_lossy(header).into_owned();
    let cells = match header.contains("<f4") {
        true => cells.chunks(4).map(|cell| f32::from_le_bytes(cell.try_into().unwrap()).into()).collect(),
        false => cells.chunks(8).map(|cell| f64::from_le_bytes(cell.try_into().unwrap())).collect(),
    };
    (header, cells)
}
