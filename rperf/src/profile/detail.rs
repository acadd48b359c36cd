//! What a source is asked to keep. Whatever no view will ask for costs nothing.

/// How finely samples are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Names are not looked up at all.
    File,
    Function,
    /// Instructions where DWARF can tell inlined functions apart in stacks, else functions.
    Inlined,
    Instruction,
}

#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub precision: Precision,
    /// Without them, a recording's files are not opened, and only their offsets are kept.
    pub names: bool,
    pub threads: bool,
    pub cpus: bool,
    pub cgroups: bool,
    /// Callers, where the source has them.
    pub stacks: bool,
    /// Frames for inlined functions, in stacks.
    pub inlined: bool,
    /// Source lines, even without stacks.
    pub lines: bool,
    pub extras: Extras,
}

/// What is kept of branches and memory accesses, where the source has them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    pub branches: bool,
    /// Each branch's own cycles.
    pub cycles: bool,
    /// Each branch's very instructions and the range that follows it, whatever the precision.
    pub ranges: bool,
    /// Source lines, if the profile turns out to have branches.
    pub branch_lines: bool,
    /// The callers of branches and accesses, where samples have stacks.
    pub callers: bool,
    pub loads: bool,
    /// Each access's own weights. Without them, there is enough for a mean and a histogram.
    pub weights: bool,
    pub data_addresses: bool,
}

impl Extras {
    /// The flags of a branch that are kept.
    pub fn branch_mask(self) -> u64 {
        rperf_common::branch::Flags::mask(self.cycles, self.ranges)
    }
}

impl Detail {
    /// What is to be kept of a profile, now that it is known whether it has branches.
    pub fn settled(self, has_branches: bool) -> Self {
        match has_branches && self.extras.branch_lines {
            true => Self { precision: Precision::Instruction, lines: true, ..self },
            false => self,
        }
    }

    /// All but the lines of a flat profile, which can be looked up later from its instructions.
    pub const EVERYTHING: Self = Self {
        precision: Precision::Instruction,
        names: true,
        threads: true,
        cpus: true,
        cgroups: true,
        stacks: true,
        inlined: true,
        lines: false,
        // Nearly every access has an address of its own, which also tells how memory is laid out.
        extras: Extras {
            branches: true,
            cycles: true,
            ranges: true,
            branch_lines: false,
            callers: true,
            loads: true,
            weights: true,
            data_addresses: false,
        },
    };
}
