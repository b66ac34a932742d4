"""Search algorithms. They see genomes and scores, and no files, processes or meters."""
