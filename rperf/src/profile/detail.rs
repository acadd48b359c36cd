//! What a source is asked to keep. Whatever no view will ask for costs nothing.

/// How finely samples are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Names are not looked up at all.
    File,
    Function,
    Instruction,
}

#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub precision: Precision,
    pub threads: bool,
    pub cpus: bool,
    pub cgroups: bool,
    /// Callers, where the source has them.
    pub stacks: bool,
}

impl Detail {
    pub const EVERYTHING: Self = Self {
        precision: Precision::Instruction,
        threads: true,
        cpus: true,
        cgroups: true,
        stacks: true,
    };
}
