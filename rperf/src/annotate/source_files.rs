//! Reads lines of the source files that a binary names.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::permission::{self, Credentials};
use crate::symbols::{Binary, Contents};

/// Generated and amalgamated sources reach some megabytes.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TOTAL_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 1024;
const MAX_LINE_BYTES: usize = 400;
const TAB: &str = "    ";

/// Where sources are, if not at the paths that they were compiled from.
#[derive(Clone, Debug, Default)]
pub struct SourcePaths {
    pub symfs: Option<PathBuf>,
    /// Is put before each path, once so many of its folders have been dropped.
    pub prefix: Option<PathBuf>,
    pub strip: usize,
}

/// Who chose the paths in a binary's DWARF, and when.
pub(super) struct Author {
    /// Each of them must be allowed to read a source file.
    owners: Vec<Option<u32>>,
    built: Option<SystemTime>,
}

impl Author {
    pub fn of(binary: &Binary, is_copy: bool) -> Self {
        let files: Vec<_> = binary.metadata().collect();
        let owner = |file: &Option<std::fs::Metadata>| Some(file.as_ref()?.uid());
        Self {
            owners: files.iter().map(|file| owner(file).filter(|_| !is_copy)).collect(),
            built: files[0].as_ref().and_then(|code| code.modified().ok()),
        }
    }
}

impl SourcePaths {
    fn candidates(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let names = || path.components().filter(|part| *part != Component::RootDir);
        let moved = (self.prefix.is_some() || self.strip > 0).then(|| {
            self.prefix
                .clone()
                .unwrap_or_default()
                .join(PathBuf::from_iter(names().skip(self.strip)))
        });
        let mirrored = self.symfs.as_ref().map(|symfs| symfs.join(PathBuf::from_iter(names())));
        moved.into_iter().chain(mirrored).chain([path.to_owned()])
    }

    fn open(&self, path: &Path, users: &[Credentials]) -> io::Result<Contents> {
        let mut opened = self.candidates(path).map(|path| permission::open(&path, users));
        let is_absent = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        let file = opened.find(|file| !file.as_ref().is_err_and(is_absent));
        Contents::new(file.ok_or(ErrorKind::NotFound)??)
    }

    /// Tells `found` the text of each wanted line of each file, and gives what the user should know.
    /// The first file is the function's own.
    pub(super) fn read<'a, K: Copy>(
        &self,
        wanted: impl Iterator<Item = (K, &'a str, Vec<u32>)>,
        author: &Author,
        mut found: impl FnMut(K, u32, String),
    ) -> Vec<String> {
        let users: Vec<Credentials> = author.owners.iter().copied().map(Credentials::new).collect();
        let (mut newer, mut failed, mut room) = (Vec::new(), Vec::new(), MAX_TOTAL_BYTES);
        for (index, (key, path, numbers)) in wanted.take(MAX_FILES).enumerate() {
            let read = self.open(path.as_ref(), &users).and_then(|file| {
                let size = Some(file.size()).filter(|&size| size <= MAX_FILE_BYTES.min(room));
                let size = size.ok_or(ErrorKind::FileTooLarge)?;
                room -= size;
                let bytes = file.read(0, size).ok_or(ErrorKind::UnexpectedEof)?;
                Ok((bytes, file.metadata().and_then(|file| file.modified().ok())))
            });
            match read {
                Ok((bytes, modified)) => {
                    lines(&bytes, numbers, |number, text| found(key, number, text));
                    newer
                        .extend(author.built.is_some_and(|it| modified > Some(it)).then_some(path));
                }
                // The sources of libraries are seldom there, and seldom missed.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    failed.extend((index == 0).then(|| format!("{path} is not on this machine")))
                }
                Err(error) => failed.push(format!("{path} is not shown: {error}")),
            }
        }
        let newer = newer.first().map(|path| {
            let others = if newer.len() > 1 { ", and so are other sources" } else { "" };
            format!("{path} is newer than the binary{others}: lines may have moved")
        });
        newer.into_iter().chain(failed.into_iter().take(2)).collect()
    }
}

fn lines(bytes: &[u8], mut numbers: Vec<u32>, mut found: impl FnMut(u32, String)) {
    numbers.sort_unstable();
    numbers.dedup();
    let (mut start, mut numbers) = (0, numbers.into_iter().peekable());
    for (end, number) in memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]).zip(1..) {
        if numbers.next_if_eq(&number).is_some() && start < bytes.len() {
            let line = bytes[start..end].trim_ascii();
            let text = String::from_utf8_lossy(&line[..line.len().min(MAX_LINE_BYTES)]);
            found(number, text.replace('\t', TAB));
        }
        if numbers.peek().is_none() {
            break;
        }
        start = end + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_wanted_lines_as_text() {
        let mut found = Vec::new();
        let bytes = b"one\r\n\t two\tand \xff\n\nfour\n";
        lines(bytes, vec![5, 2, 4, 2, 1, 9], |number, text| found.push(format!("{number} {text}")));
        assert_eq!(found, ["1 one", "2 two    and \u{fffd}", "4 four"]);
    }

    #[test]
    fn looks_below_the_prefix_and_symfs_first() {
        let paths = SourcePaths { symfs: Some("fs".into()), prefix: Some("/src".into()), strip: 2 };
        let found: Vec<_> = paths.candidates("/build/app/lib/a.c".as_ref()).collect();
        assert_eq!(
            found,
            ["/src/lib/a.c", "fs/build/app/lib/a.c", "/build/app/lib/a.c"].map(Path::new)
        );
    }
}
