//! What a rank reports on standard error at once, since its run may never write a row.
//!
//! A sweep reads these lines, so each is written and recognised here.

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IncidentKind {
    /// A rank read a wrong message, under a policy that cannot race.
    BadMessage,
    /// A rank's GPU did not start.
    UnusableGpu,
    /// A rank died or fell silent.
    LostRank,
}

/// One report about one rank.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incident {
    /// What happened.
    pub kind: IncidentKind,
    /// `None` where a launcher names only the host.
    pub rank: Option<u32>,
    /// That rank's host.
    pub host: String,
    /// The cause, as it was reported.
    pub text: String,
}

const BAD_MESSAGE: &str = "bad message on rank ";
const UNUSABLE_GPU: &str = "CUDA cannot be used on rank ";
/// `device_buffer::Error::PeerLost` writes this one.
const LOST_RANK: &str = "lost rank ";
/// The last of a bad message's circumstances, if it is no evidence about the machine.
const RACING: &str = ", racing policy";

impl IncidentKind {
    const ALL: [Self; 3] = [Self::BadMessage, Self::UnusableGpu, Self::LostRank];

    /// Its word in the `incident` column.
    pub fn name(self) -> &'static str {
        ["bad-message", "unusable-gpu", "lost-rank"][self as usize]
    }

    /// The kind that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

impl Incident {
    /// The line for a bad message. `circumstances` gives the device and the path.
    pub fn bad_message(rank: u32, host: &str, circumstances: &str, can_race: bool, text: &str) -> String {
        let racing = if can_race { RACING } else { "" };
        format!("{BAD_MESSAGE}{rank} (host {host}, {circumstances}{racing}): {text}")
    }

    /// The line for a GPU that cannot be used.
    pub fn unusable_gpu(rank: usize, host: &str, why: &str) -> String {
        format!("{UNUSABLE_GPU}{rank} (host {host}): {why}")
    }

    /// The report in a line of standard error, whatever the program or the launcher has put before it.
    pub fn in_line(line: &str) -> Option<Self> {
        let forms = [
            (BAD_MESSAGE, " (host ", "): "),
            (UNUSABLE_GPU, " (host ", "): "),
            (LOST_RANK, " on host ", ": "),
        ];
        IncidentKind::ALL.into_iter().zip(forms).find_map(|(kind, (opening, before_host, before_text))| {
            let (rank, rest) = line.split_once(opening)?.1.split_once(before_host)?;
            let (place, text) = rest.split_once(before_text).filter(|(place, _)| !place.ends_with(RACING))?;
            let host = place.split_once(", ").map_or(place, |(host, _)| host);
            Some(Self { kind, rank: Some(rank.parse().ok()?), host: host.into(), text: text.trim().into() })
        })
    }
}

impl std::fmt::Display for Incident {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { kind, rank, host, text } = self;
        match rank {
            Some(rank) => {
                let opening = [BAD_MESSAGE, UNUSABLE_GPU, LOST_RANK][*kind as usize];
                write!(formatter, "{opening}{rank} on host {host}: {text}")
            }
            None => write!(formatter, "lost a rank on host {host}: {text}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_as_it_was_written() {
        let incident =
            |kind| Some(Incident { kind, rank: Some(3), host: "n7".into(), text: "a (b): c".into() });
        let bad = |can_race| Incident::bad_message(3, "n7", "no GPU, path ipc", can_race, "a (b): c");
        assert_eq!(
            Incident::in_line(&format!("[1,3] warning: {}", bad(false))),
            incident(IncidentKind::BadMessage)
        );
        assert_eq!(Incident::in_line(&bad(true)), None);
        let unusable = Incident::unusable_gpu(3, "n7", "a (b): c");
        assert_eq!(Incident::in_line(&unusable), incident(IncidentKind::UnusableGpu));
    }
}
