from tilewright.gpu_runner.batch_jobs import BatchSubmitter as BatchSubmitter
