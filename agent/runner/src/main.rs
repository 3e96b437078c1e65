use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let job = serde_json::from_reader(std::io::stdin().lock()).context("only nodewright-agent starts this program")?;
    nodewright_runner::run(&job)
}
