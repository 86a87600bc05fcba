//! The values of `--transport`.

use std::sync::LazyLock;

use clap::builder::PossibleValue;
use device_buffer::Transport;

/// How a message travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// By the endpoint's sends and gets.
    Endpoint(Transport),
    PlainMpi,
}

impl Way {
    const AUTO: Self = Self::Endpoint(Transport::Auto);

    /// What is measured if `--transport` is not given.
    pub fn by_default() -> impl Iterator<Item = Self> {
        let transports = Transport::ZERO_COPY.iter().chain(&[Transport::Staged]);
        transports.copied().map(Self::Endpoint).chain([Self::PlainMpi])
    }

    pub fn transport(self) -> Option<Transport> {
        match self {
            Self::Endpoint(transport) => Some(transport),
            Self::PlainMpi => None,
        }
    }

    /// Whether `--registration` makes a difference to it.
    pub fn registers(self) -> bool {
        self == Self::AUTO || self.transport().and_then(Transport::facts).is_some_and(|facts| facts.registers)
    }
}

impl clap::ValueEnum for Way {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Way>> =
            LazyLock::new(|| [Way::AUTO].into_iter().chain(Way::by_default()).collect());
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let help: String = match self {
            Self::Endpoint(Transport::Auto) => {
                "Gets by the best path for each pair, as the stencils choose it".into()
            }
            Self::Endpoint(Transport::Staged) => "Copied to host memory, and pushed by MPI".into(),
            Self::Endpoint(transport) => format!("Gets: {}", transport.facts()?.help),
            Self::PlainMpi => {
                "MPI_Send and MPI_Recv of the same device buffers, with any staging that they need".into()
            }
        };
        Some(PossibleValue::new(self.transport().map_or("plain-mpi", Transport::name)).help(help))
    }
}
