"""The next thing to try, when a model has lost too much."""

from runner.config import Config
from runner.core.events import NOT_TO_SHIP, USELESS_BASELINE
from runner.records.result import Result

# Where no gate says how much is too much: a fall in a fraction, and a relative rise in an error.
USUAL_DROP, USUAL_RISE = 0.01, 0.1


def next_step(result: Result, config: Config) -> str | None:
    """Returns None if the model's loss is within the gate, or is small where there is none."""
    metrics, gate, codes = result.metrics, config.gate, result.warning_codes
    is_fraction = (result.quality_metric or {}).get("greater_is_better", True)
    limits = gate.drop_limits or {"quality_drop": USUAL_DROP if is_fraction else USUAL_RISE}
    is_over = any(metrics.get(name, 0) > limit for name, limit in limits.items())
    is_over |= any(metrics.get(name, 1) < floor for name, floor in gate.floors.items())
    is_damaged = not NOT_TO_SHIP.isdisjoint(codes)
    if not (is_over or is_damaged) or USELESS_BASELINE in codes:
        return None
    advice = _milder(result, config, min(limits.values()))
    return advice and f"To lose less, {advice}"


def _milder(result: Result, config: Config, budget: float) -> str | None:
    algorithms, sparsity = config.algorithm, result.metrics.get("sparsity")
    search = f"-m experiment=fastest gate.max_quality_drop={budget:g}"
    if "student" in result.environment:
        return (
            "give the student more text with data.unlabelled=FILE, or compress the model itself "
            "with algorithm=refit_distil_int8."
        )
    if reduction := result.metrics.get("token_reduction"):
        return (
            f"merge fewer tokens with algorithm.token_reduction={reduction * 0.7:.2f}, or let "
            f"{search} choose a recipe."
        )
    if sparsity and "train/steps" in result.metrics and not result.metrics["train/steps"]:
        return "try algorithm=prune45_int8, which distils the model after it cuts it."
    if sparsity:
        pruning = next((one for one in algorithms.values() if "target_sparsity" in one), {})
        cut = f"algorithm.target_sparsity={sparsity * 0.75:.2f}"
        if speedup := pruning.get("target_speedup"):
            cut = f"algorithm.target_speedup={1 + (speedup - 1) * 0.6:.2f} algorithm.min_sparsity=0"
        teacher = "" if "distillation" in algorithms else " add distillation to the algorithms,"
        return f"remove fewer weights with {cut},{teacher} or let {search} choose a recipe."
    if "weight_compression" in algorithms:
        recipe = result.environment.get("weight_recipe", {})
        if str(recipe.get("mode")).startswith("int8"):
            return "leave the most sensitive layers in float with algorithm.ignored_scopes."
        if recipe.get("ratio", 1) < 1:
            return "try algorithm=int8_weights."
        if not any(recipe.get(method) for method in ("awq", "gptq", "distillation_steps")):
            return "try algorithm=int4_awq."
        if recipe.get("distillation_steps") or "perplexity" not in result.metrics:
            return "try algorithm=int4_mixed."
        return "try algorithm=int4_mixed, or algorithm=int4_distilled for the same size."
    if (tuned := algorithms.get("quantization", {}).get("max_drop")) is not None:
        return (
            f"tune on more rows to a tighter budget, such as algorithm.max_drop={tuned / 2:g} "
            "algorithm.tuning_samples=1000, or train with algorithm=qat."
        )
    if "quantization" in algorithms:
        return (
            f"try algorithm=quantization_within_gate gate.max_quality_drop={budget:g}, which "
            "leaves the most sensitive layers in float."
        )
    return None if set(algorithms) == {"none"} else f"let {search} choose a recipe."
