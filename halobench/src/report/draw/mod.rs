//! Draws figures as SVG.

mod axis;
mod bar_frame;
mod bars;
mod lines;
mod matrix;
mod pairs;
mod panel;
mod ranks;
mod series;
mod stacks;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use textwrap::{Options, WordSplitter};

use super::figure::{Figure, MAX_SERIES, Plot};
pub use pairs::MAX_SQUARES;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Pixel = (i32, i32);
/// The pixels at which an axis begins and ends.
type Span = (i32, i32);

/// Narrow enough to stay readable in a journal's column, or on a phone.
const WIDTH: i32 = 500;
const MARGIN: i32 = 10;
const FONT_SIZE: f64 = 15.0;
const LINE_HEIGHT: i32 = 19;
/// Of a digit, and of most small letters.
const CHARACTER_WIDTH: f64 = FONT_SIZE * 0.56;
/// The axis follows a whisker only this factor past its value, so that one wide interval squashes nothing.
const LONGEST_WHISKER: f64 = 2.0;

const INK: RGBColor = RGBColor(25, 25, 25);
const FAINT_INK: RGBColor = RGBColor(85, 85, 85);
const GRID: RGBColor = RGBColor(228, 228, 228);
/// Okabe and Ito's palette for the colour-blind, less its yellow.
const PALETTE: [RGBColor; MAX_SERIES] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(0, 0, 0),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const SAFE: RGBColor = PALETTE[0];
const WRONG: RGBColor = PALETTE[1];

fn font(colour: &RGBColor) -> TextStyle<'static> {
    // Plotters divides a size by 1.24 on its way into the SVG.
    ("Arial, Helvetica, sans-serif", FONT_SIZE * 1.24).into_font().color(colour)
}

/// No font is at hand to measure, so this errs on the wide side.
fn estimated_width(line: &str) -> f64 {
    let relative = |c: char| match c {
        'W' | 'M' | 'm' | '@' | '%' | '\u{2000}'.. => 1.8,
        'w' | '&' => 1.3,
        _ if c.is_uppercase() => 1.4,
        ' ' | ',' | '.' | '(' | ')' | '-' | 'f' | 'i' | 'j' | 'l' | 'r' | 't' => 0.65,
        _ => 1.05,
    };
    line.chars().map(relative).sum::<f64>() * CHARACTER_WIDTH
}

/// Text that is already broken into lines.
struct Paragraph(Vec<String>);

impl Paragraph {
    fn new(text: &str, width: i32) -> Self {
        let wrap =
            |columns| textwrap::wrap(text, Options::new(columns).word_splitter(WordSplitter::NoHyphenation));
        let most_columns = (f64::from(width) / CHARACTER_WIDTH * 1.2) as usize;
        let mut attempts = (1..=most_columns).rev().map(wrap);
        let fitting =
            attempts.find(|lines| lines.iter().all(|line| estimated_width(line) <= f64::from(width)));
        Self(fitting.unwrap_or_default().into_iter().map(String::from).collect())
    }

    fn height(&self) -> i32 {
        self.0.len() as i32 * LINE_HEIGHT
    }

    fn draw(&self, area: &Area, (x, top): Pixel, align: HPos, style: &TextStyle) -> Result<()> {
        let style = style.pos(Pos::new(align, VPos::Center));
        for (line, index) in self.0.iter().zip(0..) {
            area.draw_text(line, &style, (x, top + index * LINE_HEIGHT + LINE_HEIGHT / 2))?;
        }
        Ok(())
    }
}

/// One line of text.
fn label(area: &Area, text: &str, top: Pixel, align: HPos, colour: &RGBColor) -> Result<()> {
    Paragraph(vec![text.to_owned()]).draw(area, top, align, &font(colour))
}

/// The title of a vertical axis, around a point.
fn upright_label(area: &Area, text: &str, middle: Pixel) -> Result<()> {
    let upright = font(&INK).transform(FontTransform::Rotate270).pos(Pos::new(HPos::Center, VPos::Center));
    Ok(area.draw_text(text, &upright, middle)?)
}

fn draw_dashes(area: &Area, path: Vec<Pixel>, colour: RGBColor) -> Result<()> {
    Ok(area.draw(&DashedPathElement::new(path, 6, 4, colour.stroke_width(1)))?)
}

/// A plot that has been laid out for the figure's width.
trait Drawing {
    fn height(&self) -> i32;
    fn draw(&self, area: &Area) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Screen,
    /// The paper's caption takes the place of the title and the small print, and lines differ in their dashes too.
    Paper,
}

pub fn svg(figure: &Figure, medium: Medium) -> Result<String> {
    let drawing: Box<dyn Drawing> = match &figure.plot {
        Plot::Lines(lines) => Box::new(lines::Layout::new(lines, medium)),
        Plot::Bars(bars) => Box::new(bars::Layout::new(bars)),
        Plot::Stacks(stacks) => Box::new(stacks::Layout::new(stacks)),
        Plot::Matrix(cells) => Box::new(matrix::Layout::new(cells)),
        Plot::Ranks(plot) => Box::new(ranks::Layout::new(plot)),
        Plot::Pairs(map) => Box::new(pairs::Layout::new(map)),
    };
    let paragraph = |text: &String| match medium {
        Medium::Screen => Paragraph::new(text, WIDTH - 2 * MARGIN),
        Medium::Paper => Paragraph(Vec::new()),
    };
    let [title, subtitle] = [&figure.title, &figure.subtitle].map(paragraph);
    let remarks = Paragraph(figure.remarks.iter().flat_map(|remark| paragraph(remark).0).collect());
    let gap = if medium == Medium::Screen { MARGIN } else { 0 };
    let heading_height = MARGIN + title.height() + subtitle.height() + gap;
    let remarks_top = heading_height + drawing.height() + MARGIN / 2;
    let size = (WIDTH as u32, (remarks_top + remarks.height() + gap) as u32);
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let bold = font(&INK).font.style(FontStyle::Bold).color(&INK);
        title.draw(&page, (MARGIN, MARGIN), HPos::Left, &bold)?;
        subtitle.draw(&page, (MARGIN, MARGIN + title.height()), HPos::Left, &font(&FAINT_INK))?;
        drawing.draw(&page.split_vertically(heading_height).1)?;
        remarks.draw(&page, (MARGIN, remarks_top), HPos::Left, &font(&FAINT_INK))?;
        page.present()?;
    }
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::report::figure::{Lines, Quantity, Scale, Series};

    #[test]
    fn on_paper_there_is_no_title_or_warning_and_no_two_lines_have_the_same_dashes() {
        let figure = |style| {
            let [name, identity, kin] = [""; 3].map(String::from);
            let point = |x| crate::report::figure::Point {
                key: String::new(),
                x,
                y: crate::stats::Estimate::exact(1.0),
                times_copy: None,
                is_known: true,
                runs: 1,
            };
            let points = vec![point(1.0), point(2.0)];
            let series = vec![Series {
                name,
                identity,
                kin,
                style,
                floor_us: None,
                is_baseline: false,
                is_wrong: false,
                points,
                guide: Vec::new(),
            }];
            let axis = Quantity { title: "Axis", unit: "", column: "", scale: Scale::Linear };
            let plot = Plot::Lines(Lines {
                x: axis,
                y: axis,
                floor_unit: None,
                has_close_up: false,
                guide: None,
                series,
            });
            Figure {
                name: "",
                title: "Title".into(),
                subtitle: "Subtitle".into(),
                plot,
                remarks: vec!["Warnings".into()],
            }
        };
        let [screen, paper] = [Medium::Screen, Medium::Paper].map(|medium| svg(&figure(0), medium).unwrap());
        for word in ["Title", "Subtitle", "Warnings"] {
            assert!(screen.contains(word) && !paper.contains(word), "{word}");
        }
        let dashes =
            |style| svg(&figure(style), Medium::Paper).unwrap().matches("stroke-width=\"2\"").count();
        assert_eq!(HashSet::<_>::from_iter((0..MAX_SERIES).map(dashes)).len(), MAX_SERIES);
    }
}
