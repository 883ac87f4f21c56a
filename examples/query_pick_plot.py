# %% [markdown]
# # Query, pick, plot
#
# Loads a day that was timed on an H100, asks the warehouse and the policy about it, and draws the
# result. Run it as a script, or cell by cell in an editor that reads `# %%`. It needs no GPU.

# %%
from pathlib import Path

import plotly.express as px
import polars as pl

import tilewright

home = tilewright.Workspace()  # $TILEWRIGHT_HOME, or else .tilewright in the current folder
examples = Path(tilewright.__file__).parents[1] / "examples"
print(home.import_results(examples / "h100-daily.jsonl.gz"))

# %% Query: the fastest timing of each GEMM family and dtype.
fastest = home.sql(
    """
    SELECT family, dtype, count(*) AS timings, round(max(tflops)) AS best_tflops
    FROM results
    WHERE target = ? AND op = 'gemm'
    GROUP BY ALL
    ORDER BY best_tflops DESC
    """,
    "h100",
)
print(fastest)

# %% Pick: train, then ask the policy about sizes that were never timed.
home.train(target="h100")
policy = home.policy(target="h100", op="gemm", dtype="fp16", layout="rcr")
print(policy.select(m=64, n=4096, k=14336))
print(policy.top(3, m=64, n=4096, k=14336))

# %% Plot: how the tile and the split change as a linear layer is given more tokens.
picks = pl.DataFrame(
    {"m": m, **policy.select(m=m, n=4096, k=14336)} for m in (2**power for power in range(14))
)
figure = px.line(
    picks,
    x="m",
    y=["tile_m", "tile_n", "split_k"],
    log_x=True,
    log_y=True,
    markers=True,
    labels={"m": "tokens (m)", "value": "picked value", "variable": "axis"},
    title=f"Picks for n = 4096, k = 14336 on {policy.target}",
)
figure.write_html("picks.html")  # in a notebook: figure.show()
print("Wrote picks.html")
