//! Lines with interval whiskers, in panels over one horizontal axis. The legend stands below, where it covers nothing.

use anyhow::Result;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::panel::{Panel, unit_line};
use super::{
    Area, CHARACTER_WIDTH, Drawing, FAINT_INK, INK, LINE_HEIGHT, MARGIN, Medium, Paragraph, WIDTH,
    draw_dashes, font, label, series,
};
use crate::report::figure::{Lines, Scale};

const KEY_WIDTH: i32 = 64;
const PANEL_GAP: i32 = 20;
/// Tick labels and a title.
const X_AXIS_HEIGHT: i32 = 2 * LINE_HEIGHT + 10;

enum Key {
    Series { style: usize },
    Guide,
}

pub struct Layout<'a> {
    lines: &'a Lines,
    panels: Vec<Panel<'a>>,
    legend: Vec<(Key, Paragraph)>,
    medium: Medium,
}

impl<'a> Layout<'a> {
    pub fn new(lines: &'a Lines, medium: Medium) -> Self {
        // The subtitle says all there is to say of a series that stands alone, except that it is wrong.
        let named = lines.series.iter().filter(|series| lines.series.len() > 1 || series.is_wrong);
        let series = named.map(|series| (Key::Series { style: series.style }, series.name.as_str()));
        let guide = lines.guide.filter(|_| lines.series.iter().any(|series| !series.guide.is_empty()));
        let entries = series.chain(guide.map(|name| (Key::Guide, name)));
        let legend = entries.map(|(key, text)| (key, Paragraph::new(text, WIDTH - 2 * MARGIN - KEY_WIDTH)));
        Self { lines, panels: Panel::all(lines), legend: legend.collect(), medium }
    }

    fn chart_height(&self) -> i32 {
        self.panels.iter().map(|panel| panel.height + PANEL_GAP).sum::<i32>() - PANEL_GAP
            + X_AXIS_HEIGHT
            + 2 * MARGIN
    }

    fn draw_legend(&self, area: &Area) -> Result<()> {
        let mut top = self.chart_height();
        for (key, text) in &self.legend {
            let middle = top + LINE_HEIGHT / 2;
            let sample = [(MARGIN, middle), (MARGIN + KEY_WIDTH - 10, middle)];
            match *key {
                Key::Series { style } => {
                    series::draw_line(area, style, sample, self.medium)?;
                    series::draw_marker(area, style, (MARGIN + KEY_WIDTH / 2 - 5, middle))?;
                }
                Key::Guide => draw_dashes(area, sample.into(), FAINT_INK)?,
            }
            text.draw(area, (MARGIN + KEY_WIDTH, top), HPos::Left, &font(&INK))?;
            top += text.height() + 2;
        }
        Ok(())
    }
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        self.chart_height() + self.legend.iter().map(|(_, text)| text.height() + 2).sum::<i32>()
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let Lines { x: quantity, series, .. } = self.lines;
        let places = || series.iter().flat_map(|series| &series.points).map(|point| point.x);
        let guides = series.iter().flat_map(|series| &series.guide).map(|point| point.0);
        let most_ticks = if quantity.scale == Scale::Log2 { 7 } else { 6 };
        let x = Axis::new(quantity.scale, places().chain(guides), most_ticks).marking(places(), most_ticks);
        let longest_label = self.panels.iter().map(|panel| panel.axis.longest_label()).max().unwrap_or(0);
        let span =
            (MARGIN + 2 * LINE_HEIGHT + 14 + (longest_label as f64 * CHARACTER_WIDTH) as i32, WIDTH - 24);

        let mut top = MARGIN;
        for panel in &self.panels {
            panel.draw(area, &x, span, top, self.medium)?;
            top += panel.height + PANEL_GAP;
        }
        let bottom = top - PANEL_GAP;
        for (at, text) in x.ticks(span) {
            label(area, &text, (at, bottom + 6), HPos::Center, &INK)?;
        }
        let title = format!("{} {}", quantity.title, unit_line(quantity.unit, quantity.scale));
        label(area, &title, (span.0.midpoint(span.1), bottom + 10 + LINE_HEIGHT), HPos::Center, &INK)?;
        self.draw_legend(area)
    }
}
