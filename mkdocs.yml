site_name: Sojourn
theme:
  name: mkdocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core]
          options: {show_source: false, show_root_heading: true, show_root_full_path: false, heading_level: 3}
markdown_extensions: [tables, fenced_code]
hooks: [docs/generate.py]
exclude_docs: "*.py"
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - How long do jobs wait?: guides/waiting.md
      - How many agents or servers?: guides/sizing.md
      - How large a buffer?: guides/buffers.md
      - What if the load changes?: guides/sweeps.md
      - What does my log say?: guides/fitting.md
      - Who should go first?: guides/classes.md
      - Where is the bottleneck?: guides/networks.md
      - How fast does a backlog clear?: guides/time.md
      - Can I use my own matrices?: guides/chains.md
  - Reference:
      - Model format: models.md
      - Methods: methods.md
      - Command line: command-line.md
      - Python: python.md
      - Accuracy and limits: accuracy.md
      - Accuracy on networks: networks-accuracy.md
      - Speed: speed.md
  - Moving from LINE and BuTools: moving.md
  - Writing a plugin: plugins.md
  - Architecture: architecture.md
validation:
  nav:
    omitted_files: info
