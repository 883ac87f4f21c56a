"""One job for each way of partitioning, since a Dagster run cannot mix them."""

import dagster as dg

from tilewright.assets import daily, imports, training

DAILY_ASSETS = [daily.suites, daily.sample, daily.measurements, daily.validated, daily.warehouse]
IMPORT_ASSETS = [imports.imported_files, imports.imported_results]
TRAINING_ASSETS = [training.model, training.policy, *training.exports, training.report]

daily_job = dg.define_asset_job("time_a_day", DAILY_ASSETS)
import_job = dg.define_asset_job("import_files", IMPORT_ASSETS)
training_job = dg.define_asset_job("train", TRAINING_ASSETS)
