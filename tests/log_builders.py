"""Helpers that build small logs from literal rows."""

import polars as pl

import glie


def build_frame(header, rows):
    return pl.DataFrame(list(rows), schema=header.split(), orient="row", strict=False)


def read_typed_log(header, rows, **options):
    return glie.read_log(build_frame(header, rows), **options)


def list_episodes(log):
    """Return each episode's (state, action, reward, propensity) steps and terminated flag."""
    episodes = log.to_frame().partition_by("episode", maintain_order=True)
    return [
        (
            [
                (row["state"], row["action"], row.get("reward"), row.get("propensity"))
                for row in episode.iter_rows(named=True)
            ],
            episode["terminated"][-1],
        )
        for episode in episodes
    ]
