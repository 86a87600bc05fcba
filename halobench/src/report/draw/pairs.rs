//! The heat map of the pairs: senders down, receivers across, and darker for slower.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, CHARACTER_WIDTH, Drawing, INK, LINE_HEIGHT, MARGIN, WIDTH, font, label, upright_label};
use crate::check::PairMap;

/// Along each side. More could not be told apart, and would make the page large.
pub const MAX_SQUARES: usize = 64;
/// In pixels. That is a map of 16 ranks.
const SMALLEST_WITH_FIGURE: i32 = 24;
const MAX_TICKS: usize = 8;
const LEFT: i32 = 84;
const TOP: i32 = 2 * LINE_HEIGHT + 4;
const LONGEST_SIDE: i32 = WIDTH - LEFT - 2 * MARGIN;
/// The multiple of its peers' time that each shade goes up to. They darken in order, so they need no sense of colour.
const SHADES: [(f64, &str, RGBColor); 5] = [
    (1.15, "to 1.15", RGBColor(222, 235, 243)),
    (1.25, "to 1.25", RGBColor(254, 217, 166)),
    (1.5, "to 1.5", RGBColor(246, 150, 62)),
    (2.0, "to 2", RGBColor(205, 75, 5)),
    (f64::INFINITY, "more", RGBColor(110, 30, 5)),
];

pub struct Layout<'a> {
    map: &'a PairMap,
    ranks_per_square: usize,
    squares: usize,
    /// In pixels.
    square: i32,
}

impl<'a> Layout<'a> {
    pub fn new(map: &'a PairMap) -> Self {
        let ranks_per_square = map.places.len().div_ceil(MAX_SQUARES);
        let squares = map.places.len().div_ceil(ranks_per_square);
        Self { map, ranks_per_square, squares, square: (LONGEST_SIDE / squares as i32).min(64) }
    }

    fn side(&self) -> i32 {
        self.square * self.squares as i32
    }

    fn draw_legend(&self, area: &Area, top: i32) -> Result<()> {
        let unit = (self.square >= SMALLEST_WITH_FIGURE).then(|| format!("Figures in {}. ", self.map.unit()));
        label(
            area,
            &(unit.unwrap_or_default() + "Time over its peers' median:"),
            (MARGIN, top),
            HPos::Left,
            &INK,
        )?;
        for ((_, name, colour), left) in SHADES.iter().zip((MARGIN..).step_by(94)) {
            let top = top + LINE_HEIGHT + 2;
            area.draw(&Rectangle::new([(left, top + 1), (left + 16, top + 17)], colour.filled()))?;
            label(area, name, (left + 22, top), HPos::Left, &INK)?;
        }
        Ok(())
    }
}

impl Drawing for Layout<'_> {
    fn height(&self) -> i32 {
        TOP + self.side() + 2 * LINE_HEIGHT + 14
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let mut worst = vec![(0.0, 0.0, false); self.squares * self.squares];
        for cell in &self.map.cells {
            let [row, column] = cell.ends.map(|end| end / self.ranks_per_square);
            let (multiple, figure, is_named) = &mut worst[row * self.squares + column];
            *is_named |= cell.is_named;
            if cell.multiple > *multiple {
                (*multiple, *figure) = (cell.multiple, cell.figure);
            }
        }
        let (size, gap) = (self.square, i32::from(self.square >= 12));
        let has_figures = size >= SMALLEST_WITH_FIGURE;
        for (index, &(multiple, figure, is_named)) in
            worst.iter().enumerate().filter(|(_, square)| square.0 > 0.0)
        {
            let (left, top) =
                (LEFT + (index % self.squares) as i32 * size, TOP + (index / self.squares) as i32 * size);
            let shade = SHADES.iter().position(|shade| multiple <= shade.0).unwrap_or(0);
            area.draw(&Rectangle::new(
                [(left, top), (left + size - gap, top + size - gap)],
                SHADES[shade].2.filled(),
            ))?;
            let (ink, middle) = (if shade >= 3 { WHITE } else { INK }, (left + size / 2, top + size / 2));
            if has_figures {
                let text = self.map.show(figure);
                let scale = (f64::from(size - 3) / (CHARACTER_WIDTH * text.len().max(4) as f64)).min(1.0);
                let mut style = font(&ink).pos(Pos::new(HPos::Center, VPos::Center));
                style.font = style.font.resize(style.font.get_size() * scale);
                area.draw(&Text::new(text, middle, style))?;
            }
            if is_named {
                let (centre, radius) =
                    if has_figures { ((middle.0, top + size / 6), size / 12) } else { (middle, size / 4) };
                area.draw(&Circle::new(centre, radius.clamp(1, 4), ink.filled()))?;
            }
        }
        for square in (0..self.squares).step_by(self.squares.div_ceil(MAX_TICKS).next_power_of_two()) {
            let rank = self.map.places[square * self.ranks_per_square].rank.to_string();
            let middle = square as i32 * size + size / 2;
            label(area, &rank, (LEFT + middle, LINE_HEIGHT + 2), HPos::Center, &INK)?;
            label(area, &rank, (LEFT - 6, TOP + middle - LINE_HEIGHT / 2), HPos::Right, &INK)?;
        }
        label(area, "Receiver's rank", (LEFT + self.side() / 2, 0), HPos::Center, &INK)?;
        upright_label(area, "Sender's rank", (MARGIN + LINE_HEIGHT / 2, TOP + self.side() / 2))?;
        self.draw_legend(area, TOP + self.side() + 8)
    }
}
