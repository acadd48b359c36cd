//! Why a stack does not reach its root.

/// A cut stack has its reason's number as its outermost address, where no code can be. Profiles
/// store these numbers, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cut {
    /// The file that the profile was read from does not say.
    Unexplained = 1,
    TooDeep,
    NoUnwindData,
    UnreadableStack,
    NoRoom,
    UnknownCode,
    ReplacedCode,
    /// Frame pointers can skip callers, and their chain can end anywhere.
    FramePointers,
    /// Of a branch: the later branches do not tell which calls were made and left since.
    UnknownCalls,
}

impl Cut {
    pub const ALL: [Self; 9] = [
        Self::Unexplained,
        Self::TooDeep,
        Self::NoUnwindData,
        Self::UnreadableStack,
        Self::NoRoom,
        Self::UnknownCode,
        Self::ReplacedCode,
        Self::FramePointers,
        Self::UnknownCalls,
    ];

    #[inline(always)]
    pub const fn mark(self) -> u64 {
        self as u64
    }

    #[inline]
    pub fn from_mark(address: u64) -> Option<Self> {
        Self::ALL.get(address.checked_sub(1)? as usize).copied()
    }

    /// Its key in JSON.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// A few words for the screen.
    pub fn explanation(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Unexplained => ("unexplained", "no reason recorded"),
            Self::TooDeep => ("too_deep", "too many frames"),
            Self::NoUnwindData => ("no_unwind_data", "code without unwind data"),
            Self::UnreadableStack => ("unreadable_stack", "stack not readable"),
            Self::NoRoom => ("no_room", "no room to copy the stack"),
            Self::UnknownCode => ("unknown_code", "caller in no known mapping"),
            Self::ReplacedCode => ("replaced_code", "code replaced meanwhile"),
            Self::FramePointers => ("frame_pointers", "frame pointers prove no root"),
            Self::UnknownCalls => ("unknown_calls", "calls since the branch not known"),
        }
    }
}
