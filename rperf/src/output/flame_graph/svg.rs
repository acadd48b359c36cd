//! Draws frames as one SVG file that needs nothing else. It knows nothing of what they measure.

use std::io::{self, Write};

use crate::view::names::{bare, caption, fit, printable};

/// In pixels. A browser stretches the width to its window's.
const WIDTH: f64 = 1200.0;
const LETTER_WIDTH: f64 = 7.3;
const ROW_HEIGHT: usize = 17;
const HEADER_HEIGHT: usize = 62;
/// Percent of the width that is left free on each side.
const MARGIN: f64 = 0.8;
const LONGEST_NAME: usize = 1000;

pub struct Frame<'a> {
    pub name: &'a str,
    /// Shown with the name when the pointer is on the frame.
    pub facts: String,
    pub depth: usize,
    /// The weight that is to its left.
    pub start: u64,
    pub weight: u64,
    /// The weight of what it calls that is too narrow to draw, and so cannot be searched.
    pub undrawn: u64,
    pub colour: [u8; 3],
}

/// The first frame is the root, and each is followed by those inside it, which hang below it.
/// A legend says what colours mean.
pub fn write(
    out: &mut dyn Write,
    title: &str,
    legend: &[([u8; 3], &str)],
    frames: &[Frame],
) -> io::Result<()> {
    let top = HEADER_HEIGHT + if legend.is_empty() { 0 } else { ROW_HEIGHT + 6 };
    let rows = frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
    let height = top + rows * ROW_HEIGHT + 10;
    let (title, style) = (escape(title), include_str!("style.css"));
    write!(
        out,
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}">
<title>{title}</title>
<style>{style}</style>
<rect id="background" width="100%" height="100%"/>
<g id="frames" data-margin="{MARGIN}" data-letter="{LETTER_WIDTH}">
"#
    )?;
    let scale = (100.0 - 2.0 * MARGIN) / frames.first().map_or(1, |root| root.weight.max(1)) as f64;
    for Frame { name, facts, depth, start, weight, undrawn, colour } in frames {
        let (x, width) = (MARGIN + *start as f64 * scale, *weight as f64 * scale);
        let y = top + depth * ROW_HEIGHT;
        let name = printable(name);
        let room = (width / 100.0 * WIDTH / LETTER_WIDTH - 0.5) as usize;
        let name = fit(&name, LONGEST_NAME);
        let label = escape(&caption(&name, room));
        // The SVG's script reads this, as it shortens names anew at each zoom.
        let bare = Some(bare(&name)).filter(|bare| *bare != name);
        let bare = bare.map_or(String::new(), |bare| format!("<desc>{}</desc>", escape(&bare)));
        let undrawn =
            if *undrawn > 0 { format!(" data-undrawn=\"{undrawn}\"") } else { String::new() };
        let (name, facts, fill) = (escape(&name), escape(facts), hex(*colour));
        writeln!(
            out,
            "<g data-at=\"{depth} {start} {weight}\"{undrawn}><title>{name}\n{facts}</title>\
             <rect x=\"{x:.3}%\" y=\"{y}\" width=\"{width:.3}%\" height=\"{}\" \
             fill=\"{fill}\"/>\
             <text x=\"{x:.3}%\" y=\"{}\" dx=\"3\">{label}</text>{bare}</g>",
            ROW_HEIGHT - 1,
            y + 12,
        )?;
    }
    let key = |(colour, meaning): &([u8; 3], &str)| {
        format!("<tspan fill=\"{}\">██</tspan> {}\u{2003} ", hex(*colour), escape(meaning))
    };
    let legend: String = legend.iter().map(key).collect();
    let script = include_str!("script.js");
    write!(
        out,
        r#"</g>
<g id="header">
<rect width="100%" height="{}"/>
<text id="heading" x="{MARGIN}%" y="24">{title}</text>
<text id="details" x="{MARGIN}%" y="48"/>
<text id="legend" x="{MARGIN}%" y="70">{legend}</text>
<text id="matched" x="{right}%" y="23" dx="-250"/>
<foreignObject x="{right}%" y="6" width="240" height="28" transform="translate(-240)">
<input xmlns="http://www.w3.org/1999/xhtml" id="search" type="search" placeholder="Search (/)" aria-label="Search"/>
</foreignObject>
</g>
<script><![CDATA[
{script}]]></script>
</svg>
"#,
        top - 4,
        right = 100.0 - MARGIN,
    )
}

fn hex([red, green, blue]: [u8; 3]) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// For the content of an element. No name is ever put in an attribute or a script.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
