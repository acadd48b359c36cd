//! What a cgroup's path tells about who runs in it.

/// The innermost systemd service or scope.
pub fn unit(cgroup: &str) -> Option<&str> {
    cgroup.rsplit('/').find(|name| name.ends_with(".service") || name.ends_with(".scope"))
}

/// Docker, containerd, CRI-O and Podman name a cgroup `ID` or `RUNTIME-ID.scope`.
pub fn container_id(cgroup: &str) -> Option<&str> {
    // conmon watches a container from outside.
    let names = cgroup.rsplit('/').filter(|name| !name.contains("conmon-"));
    names
        .filter_map(|name| name.trim_end_matches(".scope").rsplit(['-', ':']).next())
        .find(|id| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_units_and_containers() {
        assert_eq!(unit("/system.slice/nginx.service/workers"), Some("nginx.service"));
        assert_eq!(unit("/user.slice/user@1000.service/app.slice/a.scope"), Some("a.scope"));
        assert_eq!((unit("/system.slice"), container_id("/docker/abc")), (None, None));
        let id = "0f".repeat(32);
        for path in ["/docker/ID", "/kubepods.slice/cri-containerd-ID.scope", "/libpod-ID.scope/a"]
        {
            assert_eq!(container_id(&path.replace("ID", &id)), Some(&*id));
        }
        assert_eq!(container_id(&format!("/crio-conmon-{id}.scope")), None);
    }
}
