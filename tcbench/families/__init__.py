"""The benchmark families: problems, references, implementations and suites."""
