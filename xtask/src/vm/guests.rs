//! The table of guests.

pub struct Arch {
    pub target: &'static str,
    /// Debian's name for the architecture.
    pub debian: &'static str,
    /// The prefix of its GNU tools' names.
    pub gnu: &'static str,
    pub qemu_package: &'static str,
    pub qemu: &'static str,
    pub qemu_arguments: &'static str,
    pub console: &'static str,
}

pub struct Guest {
    pub name: &'static str,
    pub arch: &'static Arch,
    /// The Debian suite that has the kernel, and the package.
    pub kernel: (&'static str, &'static str),
    pub cpus: u32,
    /// More of the kernel's command line. The tests see `NAME=value` words as their environment.
    pub command_line: &'static str,
    /// The source of a device tree that replaces QEMU's own.
    pub device_tree: Option<&'static str>,
    /// Filters on test names. Emulation is slow, so a guest runs what it can tell something about.
    pub tests: &'static [&'static [&'static str]],
}

const X86_64: Arch = Arch {
    target: "x86_64-unknown-linux-gnu",
    debian: "amd64",
    gnu: "x86_64-linux-gnu",
    qemu_package: "qemu-system-x86",
    qemu: "qemu-system-x86_64",
    qemu_arguments: "-M q35 -cpu max",
    console: "ttyS0",
};

const ARM64: Arch = Arch {
    target: "aarch64-unknown-linux-gnu",
    debian: "arm64",
    gnu: "aarch64-linux-gnu",
    qemu_package: "qemu-system-arm",
    qemu: "qemu-system-aarch64",
    qemu_arguments: "-M virt,gic-version=3 -cpu cortex-a72",
    console: "ttyAMA0",
};

const POWER10: Arch = Arch {
    target: "powerpc64le-unknown-linux-gnu",
    debian: "ppc64el",
    gnu: "powerpc64le-linux-gnu",
    qemu_package: "qemu-system-ppc",
    qemu: "qemu-system-ppc64",
    qemu_arguments: "-M pseries,x-vof=on -cpu power10",
    console: "hvc0",
};

const EVERY_KERNEL: &[&str] = &[
    "kernel::",
    "machine::",
    "loads::",
    "stacks::deep",
    "stacks::kernel_and_user",
    "stacks::the_vdso",
    "stacks::a_signal",
    "stacks::a_tiny_log",
    "unprivileged::root_can",
];

const PLAIN: Guest = Guest {
    name: "x86-64-6.1",
    arch: &X86_64,
    kernel: ("bookworm", "linux-image-cloud-amd64"),
    cpus: 4,
    command_line: "",
    device_tree: None,
    tests: &[
        &["counting::", "processes::", "files::", "totals::", "service::"],
        EVERY_KERNEL,
        &["lockdown::"],
    ],
};

const HYBRID: Guest = Guest {
    name: "arm64-6.1",
    arch: &ARM64,
    kernel: ("bookworm", "linux-image-arm64"),
    cpus: 4,
    command_line: "RPERF_GUEST_HYBRID=1",
    device_tree: Some(include_str!("hybrid.dts")),
    tests: &[&["hybrid::", "stat::", "counting::", "doctor::"], EVERY_KERNEL],
};

pub const GUESTS: &[Guest] = &[
    HYBRID,
    Guest { name: "arm64-6.12", kernel: ("trixie", "linux-image-arm64"), ..HYBRID },
    PLAIN,
    Guest { name: "x86-64-6.12", kernel: ("trixie", "linux-image-cloud-amd64"), ..PLAIN },
    // An emulated PC's firmware takes minutes to start so many CPUs.
    Guest {
        name: "arm64-wide",
        kernel: ("trixie", "linux-image-arm64"),
        cpus: 64,
        // The tests bring the others online.
        command_line: "maxcpus=3",
        device_tree: None,
        tests: &[&["wide::"]],
        ..HYBRID
    },
    Guest {
        name: "power10",
        arch: &POWER10,
        // This suite's default kernel for POWER has no BTF.
        kernel: ("bookworm", "linux-image-6.12-powerpc64le"),
        cpus: 2,
        command_line: "RPERF_GUEST_BRANCHES=1",
        device_tree: None,
        tests: &[&["branches::", "loads::"]],
    },
];
