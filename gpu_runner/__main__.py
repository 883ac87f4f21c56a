from tilewright.gpu_runner.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
