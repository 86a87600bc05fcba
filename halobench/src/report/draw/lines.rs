//! Lines with interval whiskers. The legend stands below, where it covers nothing.

use std::f64::consts::TAU;

use anyhow::Result;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::axis::Axis;
use super::{
    Area, CHARACTER_WIDTH, Drawing, FAINT_INK, GRID, INK, LINE_HEIGHT, MARGIN, PALETTE, Paragraph, WIDTH,
    font,
};
use crate::report::figure::{Lines, MOST_SERIES, Scale};
use crate::wording::count;

const CHART_HEIGHT: i32 = 300;
const KEY_WIDTH: i32 = 40;
/// Corners, turn and whether it is filled: series differ in shape too, for print in grey.
const MARKERS: [(u32, f64, bool); MOST_SERIES] = [
    (16, 0.0, true),
    (4, 0.125, true),
    (3, 0.75, true),
    (4, 0.0, false),
    (3, 0.25, true),
    (16, 0.0, false),
    (4, 0.125, false),
];

enum Key {
    Series(usize),
    Guide,
    Remark,
}

pub struct Layout<'a> {
    lines: &'a Lines,
    legend: Vec<(Key, Paragraph)>,
}

impl<'a> Layout<'a> {
    pub fn new(lines: &'a Lines) -> Self {
        let series =
            lines.series.iter().enumerate().map(|(index, series)| (Key::Series(index), series.name.clone()));
        let guide = lines.guides.first().map(|guide| (Key::Guide, guide.name.to_owned()));
        let failures = (lines.failed_cases > 0).then(|| {
            (
                Key::Remark,
                format!("Not drawn: {} that failed verification", count(lines.failed_cases, "case")),
            )
        });
        let entries = series.chain(guide).chain(failures);
        let legend =
            entries.map(|(key, text)| (key, Paragraph::new(&text, WIDTH - 2 * MARGIN - KEY_WIDTH))).collect();
        Self { lines, legend }
    }

    fn axes(&self) -> (Axis, Axis) {
        let Lines { x, y, series, guides, .. } = self.lines;
        let points = series.iter().flat_map(|series| &series.points);
        let extremes =
            points.flat_map(|point| [(point.x, point.y.bounds().0), (point.x, point.y.bounds().1)]);
        let extremes: Vec<_> =
            extremes.chain(guides.iter().flat_map(|guide| guide.points.iter().copied())).collect();
        let most_x_ticks = if x.scale == Scale::Log2 { 7 } else { 6 };
        (
            Axis::new(x.scale, extremes.iter().map(|point| point.0), most_x_ticks),
            Axis::new(y.scale, extremes.iter().map(|point| point.1), 8),
        )
    }

    fn draw_legend(&self, area: &Area) -> Result<()> {
        let mut top = CHART_HEIGHT + MARGIN;
        for (key, text) in &self.legend {
            let middle = top + LINE_HEIGHT / 2;
            let sample = vec![(MARGIN, middle), (MARGIN + KEY_WIDTH - 10, middle)];
            match *key {
                Key::Series(index) => {
                    area.draw(&PathElement::new(sample, PALETTE[index].stroke_width(2)))?;
                    draw_marker(area, index, (MARGIN + KEY_WIDTH / 2 - 5, middle))?;
                }
                Key::Guide => draw_guide(area, sample, FAINT_INK)?,
                Key::Remark => {}
            }
            text.draw(area, (MARGIN + KEY_WIDTH, top), HPos::Left, &font(&INK))?;
            top += text.height() + 2;
        }
        Ok(())
    }
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        CHART_HEIGHT + MARGIN + self.legend.iter().map(|(_, text)| text.height() + 2).sum::<i32>()
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let (x, y) = self.axes();
        let chart_area = area.split_vertically(CHART_HEIGHT).0;
        let mut chart = ChartBuilder::on(&chart_area)
            .margin_top(6)
            .margin_left(MARGIN)
            .margin_right(30)
            .x_label_area_size(46)
            .y_label_area_size(34 + (y.longest_label() as f64 * CHARACTER_WIDTH) as i32)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .x_desc(self.lines.x.title)
            .y_desc(self.lines.y.title)
            .label_style(font(&INK))
            .axis_desc_style(font(&INK))
            .bold_line_style(GRID)
            .draw()?;
        let (left, top) = area.get_base_pixel();
        let pixel = |x: f64, y: f64| {
            let on_page = chart.backend_coord(&(x, y));
            (on_page.0 - left, on_page.1 - top)
        };

        for guide in &self.lines.guides {
            let colour = if self.lines.series.len() == 1 { FAINT_INK } else { PALETTE[guide.series] };
            draw_guide(area, guide.points.iter().map(|&(x, y)| pixel(x, y)).collect(), colour)?;
        }
        for (index, series) in self.lines.series.iter().enumerate() {
            let path: Vec<_> = series.points.iter().map(|point| pixel(point.x, point.y.value)).collect();
            area.draw(&PathElement::new(path, PALETTE[index].stroke_width(2)))?;
            for point in &series.points {
                if let Some((low, high)) = point.y.interval {
                    let ((x, low), (_, high)) = (pixel(point.x, low), pixel(point.x, high));
                    let whisker =
                        [(x - 4, low), (x + 4, low), (x, low), (x, high), (x - 4, high), (x + 4, high)];
                    area.draw(&PathElement::new(whisker, PALETTE[index]))?;
                }
                draw_marker(area, index, pixel(point.x, point.y.value))?;
            }
        }
        self.draw_legend(area)
    }
}

fn draw_guide(area: &Area, path: Vec<(i32, i32)>, colour: RGBColor) -> Result<()> {
    Ok(area.draw(&DashedPathElement::new(path, 6, 4, colour.stroke_width(1)))?)
}

fn draw_marker(area: &Area, series: usize, (x, y): (i32, i32)) -> Result<()> {
    let (corners, turn, is_filled) = MARKERS[series];
    let colour = PALETTE[series];
    let fill = if is_filled { colour } else { WHITE };
    if corners > 4 {
        area.draw(&Circle::new((x, y), 4, fill.filled()))?;
        return Ok(area.draw(&Circle::new((x, y), 4, colour))?);
    }
    let corner = |index: u32| {
        let (sin, cos) = (TAU * (turn + f64::from(index) / f64::from(corners))).sin_cos();
        (x + (4.8 * cos).round() as i32, y + (4.8 * sin).round() as i32)
    };
    let outline: Vec<_> = (0..=corners).map(corner).collect();
    area.draw(&Polygon::new(outline.clone(), fill))?;
    Ok(area.draw(&PathElement::new(outline, colour))?)
}
