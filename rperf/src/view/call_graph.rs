//! The call graphs of a table's rows.

/// Which end of a stack a graph starts from, in perf's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Caller,
    Callee,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallGraph {
    /// Leave out calls below this percentage.
    pub threshold: f64,
    /// As in perf, `None` is `Caller` with children and `Callee` without.
    pub order: Option<Order>,
}

impl Default for CallGraph {
    fn default() -> Self {
        Self { threshold: 0.5, order: None }
    }
}
