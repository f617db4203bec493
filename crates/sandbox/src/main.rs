//! The program that `kubewright sandbox` runs.

fn main() -> std::process::ExitCode {
    kubewright_sandbox::cli::main()
}
