//! Colours. They are the terminal's own sixteen, so they suit light and dark themes.

use std::sync::LazyLock;

use ratatui::style::{Color, Style};

use crate::output::flame_graph::shade;
use crate::view::flame::{Kind, Label};

static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));

pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const SELECTED: Style = Style::new().reversed();

pub fn coloured(colour: Color) -> Style {
    if *HAS_COLOUR { Style::new().fg(colour) } else { Style::new() }
}

pub fn code(is_kernel: bool) -> Style {
    coloured(if is_kernel { Color::Magenta } else { Color::Cyan })
}

pub fn accent() -> Style {
    coloured(Color::Cyan).bold()
}

pub fn caution() -> Style {
    coloured(Color::Yellow)
}

pub fn alarm() -> Style {
    coloured(Color::Red).bold()
}

/// perf's thresholds.
pub fn share(percent: f64) -> Style {
    match percent {
        5.0.. => coloured(Color::Red),
        0.5.. => coloured(Color::Green),
        _ => Style::new(),
    }
}

/// Each core type has a texture as well as a colour.
pub fn core_type(index: usize) -> (Style, &'static str) {
    const LOOKS: [(Color, &str); 4] =
        [(Color::Blue, "█"), (Color::Yellow, "▒"), (Color::Green, "▓"), (Color::Red, "░")];
    let (colour, texture) = LOOKS[index % LOOKS.len()];
    (coloured(colour), texture)
}

/// What fills a core type's part of a flame graph's frame. Text is easier to read on plain colour.
pub fn core_type_block(index: usize) -> (Style, &'static str) {
    let (style, texture) = core_type(index);
    if *HAS_COLOUR { (style.reversed(), " ") } else { (style, texture) }
}

/// Warm for user code and cool for the kernel's, as in the SVG.
pub fn flame(label: &Label) -> Style {
    let shades: &[Color] = match label.kind {
        Kind::Group => &[Color::Gray],
        Kind::User => &[Color::Yellow, Color::LightYellow, Color::LightRed],
        Kind::Kernel => &[Color::Cyan, Color::LightCyan, Color::LightBlue],
    };
    let colour = shades[usize::from(shade(label)) % shades.len()];
    if *HAS_COLOUR { Style::new().fg(Color::Black).bg(colour) } else { SELECTED }
}

pub fn flame_cursor() -> Style {
    if *HAS_COLOUR { BOLD.fg(Color::White).bg(Color::Magenta) } else { BOLD.underlined() }
}

/// The text of a source line.
pub fn source() -> Style {
    coloured(Color::Yellow)
}
