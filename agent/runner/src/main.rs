fn main() -> anyhow::Result<()> {
    nodewright_runner::serve()
}
