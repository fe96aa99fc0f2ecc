"""Scores the systems of each test set, and tests their significance against the baseline."""

from fairseq_advreg_tools.evaluation.metrics import Scorer
from fairseq_advreg_tools.report.grouping import TestSetGroup, Translation
from fairseq_advreg_tools.report.noise import NoiseConfig
from fairseq_advreg_tools.report.robustness import NoisyDecoder
from fairseq_advreg_tools.report.schema import METRIC_NAMES, Comparison, RunScores, SystemScores
from fairseq_advreg_tools.report.training_log import read_training_log


def compare_systems(groups: list[TestSetGroup], noise: NoiseConfig | None) -> list[Comparison]:
    """Return one comparison per group. With `noise`, each run also decodes noisy sources."""
    # Logs and checkpoints are validated for all runs before the first slow decoding.
    translations = [translation for group in groups for translation in group.translations]
    run_directories = {translation.run.directory for translation in translations}
    logs = {directory: read_training_log(directory / "train.log") for directory in run_directories}
    decoders = {id(translation): NoisyDecoder(translation, noise) for translation in translations if noise}

    def score_run(translation: Translation, scorer: Scorer) -> RunScores:
        scores = scorer.score_detokenized(translation.detokenized)
        scores |= scorer.score_tokenized(translation.tokenized, translation.split.tokenized_references)
        log = logs[translation.run.directory]
        if log.total_seconds is not None:
            scores["seconds"] = log.total_seconds
        if noise:
            for noise_type, hypotheses in decoders[id(translation)].decode().items():
                noisy_scores = scorer.score_detokenized(hypotheses)
                scores |= {f"{key}_{noise_type}": value for key, value in noisy_scores.items()}
        return RunScores(translation.run.seed, scores, log.curve)

    comparisons = []
    for group in groups:
        configs = [translation.split.pipeline.config for translation in group.translations]
        # If one system is lowercased, only case-insensitive scores are comparable.
        ignore_case = any(config.case == "lower" for config in configs)
        scorer = Scorer(group.split.references, configs[0].languages[1], ignore_case)
        hypotheses = [[translation.detokenized for translation in seeds] for seeds in group.systems.values()]
        systems = [
            SystemScores(name, [score_run(translation, scorer) for translation in seeds], p_values)
            for (name, seeds), p_values in zip(
                group.systems.items(), scorer.compute_p_values(hypotheses), strict=True
            )
        ]
        signatures = {METRIC_NAMES[key]: signature for key, signature in scorer.signatures.items()}
        if noise:
            signatures["Noise"] = noise.signature
        if any(config.tokenizer == "none" for config in configs):
            signatures["References"] = "given already tokenised, so no score is detokenised"
        comparisons.append(
            Comparison(group.corpus, group.name, len(group.split.references), systems, signatures)
        )
    return comparisons
