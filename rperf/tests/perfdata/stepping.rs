//! Branch stacks whose right answer is known exactly: a program is stepped through, and objdump says
//! what each instruction was.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::{Object, ObjectSegment};
use perf_event_open_sys::bindings as abi;
use tempfile::TempDir;

use crate::writer::{USER, Writer, pair, text};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
/// As many as Intel's LBR holds.
pub const ENTRIES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Pie,
    FixedAddress,
    Library,
}

pub const LINKS: [Link; 3] = [Link::Pie, Link::FixedAddress, Link::Library];

pub struct Instruction {
    /// Its address in the file, if that is the one to be optimised.
    pub own_address: Option<u64>,
    pub function: String,
    pub mnemonic: String,
    length: u64,
}

pub struct Branch {
    pub from: u64,
    pub to: u64,
    /// The return addresses on the stack before it and after it, outermost first.
    pub returns: [Vec<u64>; 2],
}

pub struct Stepped {
    pub folder: TempDir,
    /// The file that holds `work`.
    pub binary: PathBuf,
    pub instructions: HashMap<u64, Instruction>,
    pub steps: Vec<u64>,
    /// Oldest first, in whole stacks of [`ENTRIES`].
    pub branches: Vec<Branch>,
    mapped: Writer,
}

/// Runs a command of plain words in a folder, and gives its output.
pub fn run(folder: &Path, command: &str) -> String {
    let mut words = command.split_whitespace();
    let mut process = Command::new(words.next().unwrap());
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let output = process.args(words).current_dir(folder).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits.trim(), 16).unwrap()
}

impl Stepped {
    /// `compiler` may have options.
    pub fn new(compiler: &str, link: Link) -> Self {
        let folder = TempDir::new().unwrap();
        let at = folder.path().canonicalize().unwrap();
        for source in ["stepper.c", "branchy.c"] {
            fs::copy(Path::new(FIXTURES).join(source), at.join(source)).unwrap();
        }
        let compile =
            |rest: &str| run(&at, &format!("{compiler} -O2 -g -Wl,--build-id,-z,now {rest}"));
        match link {
            Link::Pie => compile("-fPIE -pie stepper.c branchy.c -o stepped"),
            Link::FixedAddress => compile("-fno-PIE -no-pie stepper.c branchy.c -o stepped"),
            Link::Library => {
                compile("-fPIC -shared branchy.c -o libwork.so");
                compile("stepper.c -L. -lwork -Wl,-rpath,$ORIGIN -o stepped")
            }
        };
        let binary = at.join(if link == Link::Library { "libwork.so" } else { "stepped" });
        let output = run(&at, &format!("{}/stepped", at.display()));
        let (maps, steps) = output.split_once("\n\n").unwrap();
        let mut stepped = Self {
            folder,
            binary,
            instructions: HashMap::new(),
            steps: steps.lines().map(hex).collect(),
            branches: Vec::new(),
            mapped: Writer::new(&["cycles:u"]),
        };
        let is_own_code =
            |line: &&str| line.contains(" r-xp ") && line.contains(at.to_str().unwrap());
        maps.lines().filter(is_own_code).for_each(|line| stepped.add_mapping(line));
        stepped.find_branches();
        stepped
    }

    fn add_mapping(&mut self, line: &str) {
        let fields = Vec::from_iter(line.split_whitespace());
        let (start, end) = fields[0].split_once('-').map(|(a, b)| (hex(a), hex(b))).unwrap();
        let (offset, path) = (hex(fields[2]), fields[5]);
        let bytes = fs::read(path).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let head = [pair(10, 10), start, end - start, offset, 0, 0, 0, pair(5, 2)];
        self.mapped.timed(abi::PERF_RECORD_MMAP2, USER, &head, &text(path));
        self.mapped.build_id(USER, path, elf.build_id().unwrap().unwrap());

        let segment = elf.segments().find(|it| it.file_range().0 & !0xfff == offset).unwrap();
        let bias = start - (segment.address() & !0xfff);
        let mut function = String::new();
        for line in run(self.folder.path(), &format!("objdump -d --insn-width=16 {path}")).lines() {
            if let Some((_, name)) = line.strip_suffix(">:").and_then(|it| it.split_once('<')) {
                function = name.to_owned();
            } else if let [address, code, words] = line.split('\t').collect::<Vec<_>>()[..] {
                let address = hex(address.trim_end_matches(':'));
                let instruction = Instruction {
                    own_address: (Path::new(path) == self.binary).then_some(address),
                    function: function.clone(),
                    mnemonic: words.split(' ').next().unwrap().to_owned(),
                    length: code.split_whitespace().count() as u64,
                };
                self.instructions.insert(address + bias, instruction);
            }
        }
    }

    fn find_branches(&mut self) {
        let mut returns = Vec::new();
        for &[from, to] in self.steps.array_windows() {
            let Instruction { mnemonic, length, .. } = &self.instructions[&from];
            let before = returns.clone();
            match &**mnemonic {
                "call" => returns.push(from + length),
                "ret" => assert_eq!(returns.pop(), Some(to)),
                "jmp" | "notrack" => {}
                _ if to == from + length => continue,
                _ => {}
            }
            self.branches.push(Branch { from, to, returns: [before, returns.clone()] });
        }
        self.branches.truncate(self.branches.len() / ENTRIES * ENTRIES);
        assert!(self.branches.len() > 5000);
    }

    /// Every branch is in one stack, and a made-up seventh of them are mispredicted.
    pub fn with_branches(&self, has_callchains: bool) -> Writer {
        let mut writer = self.mapped.clone();
        writer.attrs[0][3] |= u64::from(abi::PERF_SAMPLE_BRANCH_STACK);
        writer.attrs[0][9] = (abi::PERF_SAMPLE_BRANCH_ANY | abi::PERF_SAMPLE_BRANCH_USER).into();
        if !has_callchains {
            writer.attrs[0][3] ^= u64::from(abi::PERF_SAMPLE_CALLCHAIN);
        }
        for stack in self.branches.chunks(ENTRIES) {
            let Branch { to: ip, returns: [_, returns], .. } = &stack[ENTRIES - 1];
            let mut rest = Vec::new();
            if has_callchains {
                rest.extend([returns.len() as u64 + 2, abi::PERF_CONTEXT_USER, *ip]);
                rest.extend(returns.iter().rev());
            }
            rest.push(ENTRIES as u64);
            for (index, branch) in stack.iter().enumerate().rev() {
                rest.extend([branch.from, branch.to, if is_mispredicted(index) { 1 } else { 2 }]);
            }
            writer.sample_with(pair(10, 10), *ip, &rest);
        }
        writer
    }

    /// Each instruction that ran is one sample.
    pub fn with_samples(&self) -> Writer {
        let mut writer = self.mapped.clone();
        for &address in &self.steps {
            writer.sample(10, address);
        }
        writer
    }

    pub fn save(&self, name: &str, writer: &Writer) {
        fs::write(self.folder.path().join(name), writer.file()).unwrap();
    }

    /// Runs a command in the folder. `rperf` is the one under test, and `BINARY` holds `work`.
    pub fn run(&self, command: &str) -> String {
        let command = command.replace("BINARY", self.binary.to_str().unwrap());
        run(
            self.folder.path(),
            &command.replace("rperf ", concat!(env!("CARGO_BIN_EXE_rperf"), " ")),
        )
    }
}

/// By a branch's place in its stack, oldest first.
pub fn is_mispredicted(index: usize) -> bool {
    index % 7 == 3
}
