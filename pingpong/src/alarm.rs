//! Telling of a bad message as it is found. Its row comes only at the end of the turn, which may never come.

use std::io::Write;

use bench_schema::Incident;
use device_buffer::Rank;

use crate::record::Place;

/// One for each rank. It goes off once.
pub struct Alarm {
    place: Place,
    has_gone_off: bool,
}

impl Alarm {
    pub fn new(place: &Place) -> Self {
        Self { place: place.clone(), has_gone_off: false }
    }

    pub fn go_off(&mut self, reader: Rank, sender: Rank, path: &str) {
        if std::mem::replace(&mut self.has_gone_off, true) {
            return;
        }
        let device = self.place.gpu_pci.as_ref().map_or("no GPU".into(), |address| format!("GPU {address}"));
        let text = format!("it read other bytes than rank {sender} sent");
        let line = Incident::bad_message(
            reader.0,
            &self.place.host,
            &format!("{device}, path {path}"),
            false,
            &text,
        );
        // There is nowhere left to report a failure of standard error.
        let _ = std::io::stderr().write_all(format!("warning: {line}\n").as_bytes());
    }
}
