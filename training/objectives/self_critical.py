"""Self-critical sequence training: REINFORCE with a baseline from the model's own sentences."""

from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from reelcap.eval.metrics.fluency import stops_mid_phrase
from reelcap.eval.rewards.overlap import references_share
from reelcap.models.batch import Batch, Completions, Loss
from reelcap.models.card import ModelCard
from reelcap.models.decoding.sampling import greedy, multinomial
from reelcap.models.policy import Encoded, Policy
from reelcap.models.transfer import to_device
from reelcap.training.config.recipe import SelfCriticalConfig
from reelcap.training.engine.timer import StepTimer
from reelcap.training.objectives import Mean, Objective, loss_means
from reelcap.training.objectives.rewards import PendingScores, RewardMix, RewardScorer
from reelcap.training.objectives.stock_phrases import PhraseShares, StockPenalty

TIE = 1e-4  # rewards that spread less than this count as equal


class Written(NamedTuple):
    completions: Completions
    texts: list[str]
    scores: PendingScores


class Rollout(NamedTuple):
    encoded: Encoded  # with its gradients: the loss uses it again, and so sees the same dropout masks
    samples: Written
    greedy: Written | None


class SelfCritical(Objective):
    """−Σ A · log p over sampled sentences, where A is the reward less a baseline that does not depend on the sample."""

    def __init__(
        self,
        config: SelfCriticalConfig,
        card: ModelCard,
        scorer: RewardScorer,
        *,
        bests: dict[str, float],
        timer: StepTimer,
        reference: Policy | None = None,
        phrases: PhraseShares | None = None,
    ) -> None:
        """`bests` is RewardMix's, and `phrases` StockPenalty's. A KL penalty holds the policy to `reference`."""
        self.config, self.card, self.scorer, self.timer, self.reference = config, card, scorer, timer, reference
        self.mix = RewardMix(config.reward_weights, bests)
        self.stock = StockPenalty(phrases or PhraseShares(), card.scored_as) if config.stock_penalty else None
        self.start_step()

    def start_step(self) -> None:
        self._step_texts, self._step_references = list[str](), list[list[str]]()

    def finish_step(self) -> None:
        if self.stock:
            self.stock.observe(self._step_texts, self._step_references)

    def rollout(self, policy: Policy, batch: Batch) -> Rollout:
        encoded = policy.encode(batch.inputs)
        examples = torch.arange(len(batch.ids), device=policy.device).repeat_interleave(self.config.samples)
        with self.timer.part("sampling"):
            drawn = policy.generate(encoded, examples, self.card.decode_tokens, multinomial)
            samples = self._submit(policy, batch, drawn)
            return Rollout(encoded, samples, self._greedy(policy, batch) if self.config.baseline == "greedy" else None)

    def loss(self, policy: Policy, batch: Batch, rollout: Rollout) -> dict[str, Mean]:
        samples, texts, _ = rollout.samples
        counted = batch.has_references[samples.examples]
        # The reward actors work during these forward passes.
        log_probs = policy.log_probs(rollout.encoded, samples).sum(1)
        means = loss_means(policy.auxiliary_losses(rollout.encoded, batch), batch)
        if self.config.cross_entropy:
            words = Loss(self.config.cross_entropy, -policy.log_probs(rollout.encoded, batch.references))
            means |= loss_means({"references": words}, batch)
        log_ratios = self._log_ratios(batch, samples, log_probs)
        bonuses = self._bonuses(policy, batch, rollout.encoded, rollout.samples, log_probs)
        greedy_bonuses = self._bonuses(policy, batch, rollout.encoded, rollout.greedy) if rollout.greedy else {}
        if self.stock:
            self._step_texts += compress(
                texts, (own for own in batch.all_references for _ in range(self.config.samples))
            )
            self._step_references += batch.all_references
        with self.timer.part("reward_wait"):
            scores, greedy_scores = rollout.samples.scores(), rollout.greedy.scores() if rollout.greedy else None

        means |= self.mix.observe(scores, counted)
        means |= {f"reward/{name}": Mean((own * counted).sum(), counted.sum()) for name, own in bonuses.items()}
        rewards, baseline = sum(bonuses.values(), to_device(torch.tensor(self.mix(scores)), policy.device)), None
        if greedy_scores is not None:
            baseline = sum(greedy_bonuses.values(), to_device(torch.tensor(self.mix(greedy_scores)), policy.device))
            means["reward/greedy"] = Mean((baseline * batch.has_references).sum(), batch.has_references.sum())
        advantages = self._advantages(rewards.view(len(batch.ids), -1), baseline)
        if log_ratios is not None:
            # ∇KL(p ‖ q) = E[(log p − log q) ∇log p], so the penalty is one more reward, with its own baseline.
            means["samples/kl"] = Mean((log_ratios * counted).sum(), counted.sum())
            log_ratios = log_ratios.view_as(advantages)
            advantages = advantages - self.config.kl * (log_ratios - _mean_of_others(log_ratios))
        advantages, lengths = advantages.flatten() * counted, samples.sentences.lengths
        return means | {
            "loss/policy": Mean(-(advantages * log_probs).sum(), (lengths * counted).sum(), 1.0),
            "reward/mean": Mean((rewards * counted).sum(), counted.sum()),
            "samples/tokens": Mean(lengths.sum(), len(texts)),
            "samples/mid_phrase": Mean(sum(stops_mid_phrase(text, self.card.lang) for text in texts), len(texts)),
        }

    def _advantages(self, rewards: Tensor, greedy_rewards: Tensor | None) -> Tensor:
        """`rewards` is [examples, samples]. The baseline is the greedy sentence's reward, or the other samples'."""
        baseline = _mean_of_others(rewards) if greedy_rewards is None else greedy_rewards[:, None]
        if not self.config.normalise:
            return rewards - baseline
        spread = (rewards if greedy_rewards is None else torch.cat([rewards, baseline], 1)).std(1, keepdim=True)
        return torch.where(spread > TIE, (rewards - baseline) / spread, 0)

    @torch.no_grad()
    def _bonuses(
        self, policy: Policy, batch: Batch, encoded: Encoded, written: Written, log_probs: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The weighted parts of the reward that need the model or the run's history, which the actors lack."""
        bonuses = {}
        if self.config.grounding:
            grounding = policy.grounding(batch.inputs, encoded, written.completions, log_probs)
            if grounding is not None:
                bonuses["grounding"] = self.config.grounding * grounding
                if "smoothed_cider" in self.config.reward_weights:  # or it would outweigh a lone reference
                    shares = torch.tensor([references_share(len(own)) for own in batch.all_references])
                    bonuses["grounding"] *= to_device(shares, policy.device)[written.completions.examples]
        if self.stock:
            penalties = to_device(torch.from_numpy(self.stock(written.texts)), policy.device)
            bonuses["stock_penalty"] = -self.config.stock_penalty * penalties
        return bonuses

    @torch.no_grad()
    def _log_ratios(self, batch: Batch, samples: Completions, log_probs: Tensor) -> Tensor | None:
        if self.reference is None:
            return None
        encoded = self.reference.encode(batch.inputs)
        return log_probs - self.reference.log_probs(encoded, samples._replace(state=None)).sum(1)

    @torch.no_grad()
    def _greedy(self, policy: Policy, batch: Batch) -> Written:
        """Score the sentence that the policy would write at test time, without dropout."""
        was_training, examples = policy.training, torch.arange(len(batch.ids), device=policy.device)
        written = policy.generate(policy.eval().encode(batch.inputs), examples, self.card.decode_tokens, greedy)
        policy.train(was_training)
        return self._submit(policy, batch, written)

    def _submit(self, policy: Policy, batch: Batch, completions: Completions) -> Written:
        rows, examples = completions.sentences.lists(), completions.examples.tolist()
        ids, references = [batch.ids[at] for at in examples], [batch.all_references[at] for at in examples]
        texts = list(map(policy.processor.decode, rows))
        ended = list(map(policy.processor.has_ended, rows))
        return Written(completions, texts, self.scorer.submit(ids, texts, ended, references))


def _mean_of_others(values: Tensor) -> Tensor:
    """For [examples, samples]; 0 where there is no other sample."""
    return (values.sum(1, keepdim=True) - values) / max(1, values.shape[1] - 1)
