//! What an endpoint counts.

use serde::{Deserialize, Serialize};

use crate::{Path, Transport};

macro_rules! stats {
    ([$(#[$doc:meta] $variant:ident = $number:literal { $name:ident, $field:ident, $($rest:tt)* })*]) => {
        /// An endpoint's counts. Bytes are counted once, by the receiver, on the path that they took.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct Stats {
            /// Sends and gets posted.
            pub posted: u64,
            /// Of those, the ones that are done.
            pub done: u64,
            /// The ones that failed.
            pub failed: u64,
            /// The ones that were cancelled.
            pub cancelled: u64,
            /// Bytes from this process.
            pub bytes_local: u64,
            $(
                #[doc = concat!("Bytes that came by [`Path::", stringify!($variant), "`].")]
                pub $field: u64,
            )*
            /// Of all those, the bytes that also passed through a staging buffer in host memory.
            pub bytes_staged: u64,
            /// Acknowledgements to other ranks that rode on another message.
            pub acks_piggybacked: u64,
            /// Those that went alone.
            pub acks_standalone: u64,
            /// Registrations of this rank's memory.
            pub registrations_total: u64,
            /// The most that were live at once.
            pub registrations_peak: u64,
            /// Those live now.
            pub registrations_live: u64,
            /// Connections that broke and were made again.
            pub reconnects: u64,
        }

        impl Stats {
            /// The bytes that came by one of [`Transport::ZERO_COPY`]; 0 for any other.
            pub fn bytes_by(&self, transport: Transport) -> u64 {
                match transport {
                    $(Transport::$variant => self.$field,)*
                    Transport::Auto | Transport::Staged => 0,
                }
            }

            pub(crate) fn count_bytes(&mut self, path: Path, len: usize) {
                *match path {
                    Path::Local => &mut self.bytes_local,
                    $(Path::$variant => &mut self.$field,)*
                    Path::Sim => &mut self.bytes_ipc,
                } += len as u64;
            }
        }
    };
}
transport_list::with_transports!(stats);
