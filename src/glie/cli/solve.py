"""`glie solve`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack, cast

import click

from glie.cli import COMMAND_SUMMARIES, logs, options, output
from glie.cli.base import Command, create_section
from glie.dynamic_programming.solve_mdp import METHOD_NAMES

if TYPE_CHECKING:
    from glie.dynamic_programming.solution import Solution
    from glie.problems.tabular.mdp import MDP

_option = create_section("Solver")


@click.command(cls=Command, help=COMMAND_SUMMARIES["solve"])
@logs.add_source_options
@logs.add_evidence_option
@_option("--method", default="auto", metavar="M", help=", ".join(METHOD_NAMES))
@_option(
    "--tol",
    type=float,
    metavar="T",
    help="the maximum error in any value (1e-6, or less if the values are small)",
)
@_option("--horizon", type=options.parse_count, metavar="H", help="a finite horizon of H decisions")
@_option("--policy", metavar="FILE|uniform", help="the initial policy, or the policy to evaluate")
@_option("--renormalise", is_flag=True, help="drop the policy's illegal actions")
@_option("--epsilon", type=float, default=0.0, metavar="E", help="find the best ε-greedy policy")
@_option(
    "--max-iterations",
    type=options.parse_count,
    default="1000000",
    metavar="N",
    help="fail after N iterations (1M)",
)
@_option("--workers", type=options.parse_count, metavar="N", help="threads (one per core)")
@options.add_output_options()
def command(
    *,
    evidence: int | None,
    method: str,
    tol: float | None,
    horizon: int | None,
    policy: str | None,
    renormalise: bool,
    epsilon: float,
    max_iterations: int,
    workers: int | None,
    output_paths: Sequence[str],
    as_json: bool,
    **source: Unpack[logs.SourceOptions],
) -> None:
    from glie.api.solve import solve

    logs.validate_source(source, evidence)
    options.validate_output_paths(output_paths, [source["problem"], source["log"], policy])
    if source["problem"] is None:
        log = logs.load_log(
            source,
            as_json,
            epsilon=epsilon or None,
            renormalise=renormalise,
            horizon=horizon,
            policy=policy,
        )
        log_run = solve(
            log,
            method,
            tol=tol,
            max_iterations=max_iterations,
            workers=workers,
            evidence=evidence,
            estimator=source["estimator"],
        )
        logs.print_log_run(log_run, as_json)
        output.save_result(log_run, output_paths)
        return
    problem = options.create_problem(source["problem"], source)
    solution = solve(
        problem,
        method,
        tol=tol,
        horizon=horizon,
        policy=policy,
        renormalise=renormalise,
        epsilon=epsilon,
        max_iterations=max_iterations,
        workers=workers,
    )
    _print_solution(solution, cast("MDP", problem), as_json)
    output.save_result(solution, output_paths)


def _print_solution(solution: "Solution", mdp: "MDP", as_json: bool) -> None:
    from glie.dynamic_programming.exact import summarize_limited_return
    from glie.reporting.summaries.solutions import build_solution_json, summarize_solution

    limited_return = (
        {} if solution.horizon else summarize_limited_return(mdp, solution.policy.table)
    )
    if as_json:
        output.print_json(build_solution_json(solution) | limited_return)
        return
    from glie.reporting.policy_tables import preview_policy

    output.print_blocks(
        [*summarize_solution(solution, **limited_return), *preview_policy(solution)]
    )
