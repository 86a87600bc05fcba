//! Horizontal bars from zero, with interval whiskers.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::bar_frame::{BarFrame, SPAN, bar_between, draw_value};
use super::{Area, Drawing, FAINT_INK, INK, LINE_HEIGHT, LONGEST_WHISKER, SAFE, WRONG, draw_dashes, label};
use crate::report::figure::{Bar, Scale};
use crate::stats::Estimate;
use crate::wording::{multiple, number};

pub struct Layout<'a> {
    bars: &'a [Bar],
    frame: BarFrame,
    /// Whether every time is known as a multiple of the floor.
    in_floors: bool,
}

impl<'a> Layout<'a> {
    pub fn new(bars: &'a [Bar]) -> Self {
        Self {
            bars,
            frame: BarFrame::new(bars.iter().map(|bar| bar.name.as_str())),
            in_floors: bars.iter().all(|bar| bar.time_us.is_none() || bar.times_copy.is_some()),
        }
    }

    fn length(&self, bar: &Bar) -> Option<Estimate> {
        if self.in_floors { bar.times_copy } else { bar.time_us }
    }
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        self.frame.height()
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let lengths = self.bars.iter().filter_map(|bar| self.length(bar));
        let ends = lengths.map(|length| length.bounds().1.min(length.value * LONGEST_WHISKER));
        let axis = Axis::new(Scale::Linear, ends.chain(self.in_floors.then_some(1.0)), 5);
        let (unit, show): (_, fn(f64) -> String) =
            if self.in_floors { ("× floor", multiple) } else { ("µs", number) };
        let middles = self.frame.draw(area, &axis, unit)?;
        if self.in_floors {
            let x = axis.pixel(1.0, SPAN);
            draw_dashes(area, vec![(x, 0), (x, self.frame.rows_height())], FAINT_INK)?;
        }

        for (bar, middle) in self.bars.iter().zip(middles) {
            let Some(time) = self.length(bar) else {
                label(
                    area,
                    if bar.is_inconclusive {
                        "No time: the checks proved nothing"
                    } else {
                        "FAILED verification"
                    },
                    (SPAN.0 + 6, middle - LINE_HEIGHT / 2),
                    HPos::Left,
                    &WRONG,
                )?;
                continue;
            };
            let [end, low, high] =
                [time.value, time.bounds().0, time.bounds().1].map(|time| axis.pixel(time, SPAN));
            // An unsafe policy is drawn hollow, so that it stands out in grey too.
            area.draw(&Rectangle::new(
                bar_between(SPAN.0, end, middle),
                if bar.is_safe { SAFE.mix(0.7).filled() } else { WRONG.stroke_width(2) },
            ))?;
            if time.interval.is_some() {
                // A whisker that leaves the axis has no cap there.
                let cap = if high > SPAN.1 { 0 } else { 5 };
                let high = high.min(SPAN.1);
                let whisker = [(low, -5), (low, 5), (low, 0), (high, 0), (high, -cap), (high, cap)];
                area.draw(&PathElement::new(whisker.map(|(x, y)| (x, middle + y)), INK))?;
            }
            draw_value(area, &show(time.value), middle)?;
        }
        Ok(())
    }
}
