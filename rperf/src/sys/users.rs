//! Users and their groups. `id` looks them up, as a static binary cannot load the modules through
//! which libc reaches LDAP or systemd's users.

use std::io;
use std::process::Command;

pub fn uid_of(name: &str) -> io::Result<Option<u32>> {
    Ok(ask("-u", name)?.pop())
}

/// Empty for a user who is not known.
pub fn groups_of(uid: u32) -> io::Result<Vec<u32>> {
    // The sign keeps the number from being taken for a name.
    ask("-G", &format!("+{uid}"))
}

fn ask(flag: &str, user: &str) -> io::Result<Vec<u32>> {
    let answer = Command::new("id").args([flag, "--", user]).output()?.stdout;
    Ok(String::from_utf8_lossy(&answer).split_whitespace().flat_map(str::parse).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_root_and_no_stranger() {
        assert_eq!([uid_of("root").unwrap(), uid_of("no one").unwrap()], [Some(0), None]);
        assert!(groups_of(0).unwrap().contains(&0));
        assert!(groups_of(3_999_999_999).unwrap().is_empty());
    }
}
