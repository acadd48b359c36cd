//! The flame graph, with its root at the top, and a line about the selected frame.

use std::ops::Range;

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::output::flame_graph::facts;
use crate::profile::Profile;
use crate::tui::flame::FlameView;
use crate::tui::theme;
use crate::view::call_tree::{Node, ROOT};
use crate::view::names::{caption, fit, printable};

pub fn render(
    frame: &mut Frame,
    area: Rect,
    view: &mut FlameView,
    profile: &Profile,
    event: usize,
    search: &str,
) {
    let by_core_type = view.shows_core_types && profile.layout.is_hybrid();
    let heights =
        [Constraint::Length(by_core_type.into()), Constraint::Fill(1), Constraint::Length(1)];
    let [top, graph, bottom] = Layout::vertical(heights).areas(area);
    view.size = (graph.width.into(), graph.height.into());
    let (zoomed, selected) = (view.zoomed(), view.selected());
    let depth_of = |node| view.flame.tree.ancestry(node).count();
    // A few of the callees stay in sight below the cursor.
    let lowest = depth_of(selected) + view.size.1 / 3;
    view.top = view.top.max((lowest + 1).saturating_sub(view.size.1)).min(depth_of(selected));

    let (flame, tree) = (&view.flame, &view.flame.tree);
    if tree.weight(ROOT) == 0 {
        return frame.render_widget(Line::styled(" No samples to show.", theme::FAINT), graph);
    }
    let is_match = flame.matcher(search);
    let whole = u128::from(tree.weight(zoomed).max(1));
    let column =
        |weight: u64| (u128::from(weight).min(whole) * u128::from(graph.width) / whole) as u16;
    let outer = std::iter::successors(Some(zoomed), |&node| Some(tree.parent(node))).skip(1);
    let outer =
        outer.zip((0..depth_of(zoomed)).rev()).map(|(node, depth)| (node, depth, 0..graph.width));
    let inner = view.blocks().map(|block| {
        let end = block.start.saturating_add(tree.weight(block.node));
        (block.node, block.depth, column(block.start)..column(end))
    });
    for (node, depth, Range { start, end }) in outer.chain(inner) {
        let Some(line) = depth.checked_sub(view.top).filter(|&line| line < view.size.1) else {
            continue;
        };
        let cells = Rect::new(graph.x + start, graph.y + line as u16, end - start, 1);
        let name = printable(&flame.label(node).name);
        let room = usize::from(cells.width).saturating_sub(1);
        let name = caption(&name, room);
        let buffer = frame.buffer_mut();
        let is_muted = if search.is_empty() { node < zoomed } else { !is_match(node) };
        if node == selected {
            buffer.set_style(cells, theme::flame_cursor());
        } else if is_muted {
            buffer.set_style(cells, theme::FAINT.underlined());
        } else if by_core_type {
            paint_core_types(buffer, cells, tree.lanes(node), tree.weight(node));
        } else {
            buffer.set_style(cells, theme::flame(flame.label(node)));
        }
        let edge = if node == selected { '▶' } else { '▏' };
        buffer.set_stringn(
            cells.x,
            cells.y,
            format!("{edge}{name}"),
            cells.width.into(),
            Style::new(),
        );
    }
    frame.render_widget(legend(profile), top);
    frame.render_widget(about(view, selected, profile, event, bottom.width.into()), bottom);
}

/// Each core type gets its part of the frame's width.
fn paint_core_types(buffer: &mut Buffer, cells: Rect, parts: &[u64], weight: u64) {
    let (mut sum, mut start) = (0.0, 0);
    for (core_type, &part) in parts.iter().enumerate() {
        sum += part as f64 / weight.max(1) as f64;
        let end = ((sum * f64::from(cells.width)).round() as u16).min(cells.width);
        let (style, fill) = theme::core_type_block(core_type);
        buffer.set_string(cells.x + start, cells.y, fill.repeat((end - start).into()), style);
        start = end;
    }
}

fn legend(profile: &Profile) -> Line<'static> {
    let entries = profile.layout.core_types.iter().enumerate().flat_map(|(index, core_type)| {
        let (style, fill) = theme::core_type_block(index);
        [
            " ".into(),
            Span::styled(fill.repeat(2), style),
            format!(" {} ", printable(&core_type.name)).into(),
        ]
    });
    entries.collect()
}

fn about(
    view: &FlameView,
    node: Node,
    profile: &Profile,
    event: usize,
    width: usize,
) -> Line<'static> {
    let facts = facts(&view.flame, node, profile, event);
    let room = width.saturating_sub(facts.width() + 3).max(width / 3);
    let name = fit(&printable(&view.flame.label(node).name), room).into_owned();
    Line::from(vec![Span::styled(format!(" {name}  "), theme::BOLD), facts.into()])
}
