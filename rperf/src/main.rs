fn main() -> std::process::ExitCode {
    rperf::cli::main()
}
