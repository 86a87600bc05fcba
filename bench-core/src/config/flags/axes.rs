//! The flags that may say something different of each axis: `--periodic` and `--radius`.
//!
//! Each fills two fields. One sums up all axes, as a `bool` or a number, and one of the types here has the details.

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::MAX_RADIUS;

pub(crate) const AXES: [&str; 3] = ["x", "y", "z"];

/// The axes that `--periodic=AXES` names, as x, y and z. `None` is all that the grid has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeriodicAxes(pub Option<[bool; 3]>);

/// The numbers of `--radius X,Y[,Z]`. It is empty if one radius serves every axis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Radii(pub Vec<u32>);

fn axes(text: &str) -> Result<Option<[bool; 3]>, String> {
    if matches!(text, "all" | "none") {
        return Ok(None);
    }
    let mut named = [false; 3];
    for name in text.split(',') {
        let axis = AXES.iter().position(|axis| name.trim().eq_ignore_ascii_case(axis));
        named[axis.ok_or("name the axes with commas between them, as in --periodic=x,y")?] = true;
    }
    Ok(Some(named))
}

fn radii(text: &str) -> Result<Vec<u32>, String> {
    let radius = |number: &str| number.trim().parse().ok().filter(|&radius| radius <= MAX_RADIUS);
    let radii: Option<Vec<_>> = text.split(',').map(radius).collect();
    radii.ok_or(format!("give a number from 0 to {MAX_RADIUS}, or one for each axis, as in 3,3,0"))
}

pub(super) fn any_axis(text: &str) -> Result<bool, String> {
    axes(text).map(|_| text != "none")
}

pub(super) fn largest_radius(text: &str) -> Result<u32, String> {
    Ok(radii(text)?.into_iter().fold(0, u32::max))
}

/// Makes a type read the text of a flag that a field beside it defines.
macro_rules! details_of {
    ($flag:literal, $details:ident, $parse:expr) => {
        impl FromArgMatches for $details {
            fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
                let text = matches.get_raw($flag).and_then(|mut values| values.next()?.to_str());
                Ok(Self(text.and_then($parse).unwrap_or_default()))
            }

            fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
                Self::from_arg_matches(matches).map(|details| *self = details)
            }
        }

        impl Args for $details {
            fn augment_args(command: Command) -> Command {
                command
            }

            fn augment_args_for_update(command: Command) -> Command {
                command
            }
        }
    };
}

details_of!("periodic", PeriodicAxes, |text| axes(text).ok());
details_of!("radius", Radii, |text| radii(text).ok().filter(|radii| radii.len() > 1));
