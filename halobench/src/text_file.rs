//! Reads a text file in UTF-8, or in UTF-16 with a byte-order mark.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::UTF_8;

const MAX_BYTES: u64 = 1_000_000_000;

/// The file's text, with no byte-order mark and with `\n` ending its lines.
pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let unreadable = || format!("cannot read {name}");
    let too_large = || format!("{name} is larger than 1 GB, the most that halobench reads; split it");
    let file = File::open(path).with_context(unreadable)?;
    ensure!(file.metadata().with_context(unreadable)?.len() <= MAX_BYTES, too_large());
    // A pipe has no length until it has been read.
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, too_large());
    ensure!(
        !bytes.starts_with(b"PK\x03\x04") && !bytes.starts_with(b"\x1f\x8b"),
        "{name} is a workbook or an archive; save it as CSV, or unpack it"
    );

    let (text, _, is_malformed) = UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not valid UTF-8 text; save it as UTF-8");
    // Files joined with `cat` have a mark at each seam.
    let text = text.replace('\u{feff}', "");
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}
