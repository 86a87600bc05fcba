//! Headers and records as bytes.
//!
//! Anything can go by postcard. But that would be half the work of a small get within a host, so the three
//! messages that it needs also have a short form with a fixed layout. Together they fit in one cache line.

use bytemuck::{Pod, Zeroable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame::{Header, Record};
use crate::transport::provider::Descriptor;
use crate::{Error, Result};

/// No record or header is longer.
pub(super) const MAX_RECORD: usize = 160;

// A short form's first byte. Postcard begins with the variant's number, which is far lower.
const RECORDS: u8 = 0x70;
const OFFER: u8 = 0x71;
const ACK: u8 = 0x72;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct ShortRecords {
    form: u8,
    epoch: u8,
    first: u32,
    received: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct ShortOffer {
    form: u8,
    part: u64,
    from_port: u16,
    to_port: u16,
    tag: u64,
    len: u32,
    provider: u8,
    words: [u32; 2],
}

/// Of a part that was read.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct ShortAck {
    form: u8,
    part: u64,
}

impl Header {
    #[inline]
    pub fn append_to(&self, frame: &mut Vec<u8>) {
        if let Self::Records { epoch, first, received } = *self
            && let (Ok(epoch), Ok(first), Ok(received)) =
                (epoch.try_into(), first.try_into(), received.try_into())
        {
            return append_short(frame, ShortRecords { form: RECORDS, epoch, first, received });
        }
        append_long(frame, self);
    }

    #[inline(always)]
    pub fn take(bytes: &mut &[u8]) -> Result<Self> {
        match take_short(bytes, RECORDS) {
            Some(ShortRecords { epoch, first, received, .. }) => {
                Ok(Self::Records { epoch: epoch.into(), first: first.into(), received: received.into() })
            }
            None => take_long(bytes),
        }
    }
}

impl Record {
    #[inline]
    pub fn append_to(&self, frame: &mut Vec<u8>) {
        if let Self::Offer { part, from_port, to_port, tag, len, ref source } = *self
            && let Descriptor { provider, kind: 0, words: [first, second], blob: None } = *source
            && let (Ok(len), Ok(first), Ok(second)) = (len.try_into(), first.try_into(), second.try_into())
        {
            let words = [first, second];
            append_short(
                frame,
                ShortOffer { form: OFFER, part, from_port, to_port, tag, len, provider, words },
            );
        } else if let Self::Ack { part, read: true } = *self {
            append_short(frame, ShortAck { form: ACK, part });
        } else {
            append_long(frame, self);
        }
    }

    #[inline(always)]
    pub fn take(bytes: &mut &[u8]) -> Result<Self> {
        if let Some(ShortOffer { part, from_port, to_port, tag, len, provider, words, .. }) =
            take_short(bytes, OFFER)
        {
            let source = Descriptor::new(provider, 0, words.map(u64::from));
            Ok(Self::Offer { part, from_port, to_port, tag, len: len as usize, source })
        } else if let Some(ShortAck { part, .. }) = take_short(bytes, ACK) {
            Ok(Self::Ack { part, read: true })
        } else {
            take_long(bytes)
        }
    }
}

#[inline(always)]
fn append_short(frame: &mut Vec<u8>, short: impl Pod) {
    frame.extend_from_slice(bytemuck::bytes_of(&short));
}

#[inline(always)]
fn take_short<T: Pod>(bytes: &mut &[u8], form: u8) -> Option<T> {
    let (short, rest) = bytes.split_at_checked(size_of::<T>()).filter(|(short, _)| short[0] == form)?;
    *bytes = rest;
    Some(bytemuck::pod_read_unaligned(short))
}

#[inline(never)]
fn append_long(frame: &mut Vec<u8>, message: &impl Serialize) {
    let start = frame.len();
    frame.resize(start + MAX_RECORD, 0);
    // These plain types fail only for lack of room.
    let len = postcard::to_slice(message, &mut frame[start..]).map_or(0, |written| written.len());
    frame.truncate(start + len);
}

#[inline(never)]
fn take_long<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    let (message, rest) = postcard::take_from_bytes(bytes).map_err(|error| {
        Error::Transport(format!("a control frame is garbled ({error}); run one build on all ranks"))
    })?;
    *bytes = rest;
    Ok(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(len: u64, first: u64, second: u64) -> Record {
        let source = Descriptor::new(2, 0, [first, second]);
        Record::Offer {
            part: u64::MAX,
            from_port: 1,
            to_port: u16::MAX,
            tag: 1 << 63,
            len: len as usize,
            source,
        }
    }

    fn frame_of(header: &Header, records: &[Record]) -> Vec<u8> {
        let mut frame = Vec::new();
        header.append_to(&mut frame);
        records.iter().for_each(|record| record.append_to(&mut frame));
        frame
    }

    #[test]
    fn values_on_both_sides_of_the_short_forms_limits_come_back_and_a_cut_frame_is_an_error() {
        let edges = [0, 2, 255, 256, u32::MAX.into(), 1 << 32, u64::MAX];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut edge = || edges[rng.usize(..edges.len())];
        for round in 0..2000 {
            let header = Header::Records { epoch: edge() as u32, first: edge(), received: edge() };
            let records = [offer(edge(), edge(), edge()), Record::Ack { part: edge(), read: round % 2 == 0 }];
            let read = |mut bytes: &[u8]| {
                let all = (Header::take(&mut bytes)?, [Record::take(&mut bytes)?, Record::take(&mut bytes)?]);
                Ok::<_, Error>((format!("{all:?}"), bytes.len()))
            };
            let frame = frame_of(&header, &records);
            assert_eq!(read(&frame), Ok((format!("{:?}", (header, records)), 0)));
            assert!(read(&frame[..round % frame.len()]).is_err());
        }
    }

    #[test]
    fn a_reply_with_its_acknowledgement_fits_in_a_cache_line_behind_the_wires_word() {
        let most = u32::MAX.into();
        let header = Header::Records { epoch: 1, first: most, received: most };
        assert!(
            frame_of(&header, &[offer(most, most, most), Record::Ack { part: 7, read: true }]).len()
                <= 64 - 8
        );
    }
}
