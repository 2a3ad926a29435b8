import torch


def sample(model, streams, max_tokens, choose=lambda log_probs: torch.multinomial(log_probs.exp(), 1)):
    """Tokens, their log-probabilities with gradients, and the mask of those that are part of a sentence."""
    state, first = model.start(streams), streams["features"]
    tokens = torch.full((len(first),), model.vocabulary.start, device=first.device)
    going, steps = torch.ones_like(tokens, dtype=torch.bool), []
    for _ in range(max_tokens):
        log_probs, state = model.step(state, tokens)
        tokens = choose(log_probs.detach()).squeeze(1)
        steps.append((tokens, log_probs.gather(1, tokens[:, None]).squeeze(1), going))
        going = going & (tokens != model.vocabulary.end)
        if not going.any():
            break
    return [torch.stack(part, 1) for part in zip(*steps, strict=True)]


@torch.no_grad()
def beam_search(model, streams, width, length_penalty, max_tokens):
    """The best sentence of one clip, by reelcap's rules. Its beams step together, and it stops as soon as it can."""
    state, device, end = model.start(streams), streams["features"].device, model.vocabulary.end
    live, totals, best = [[model.vocabulary.start]], [0.0], (-torch.inf, [])
    for length in range(1, max_tokens + 1):
        log_probs, state = model.step(state, torch.tensor([prefix[-1] for prefix in live], device=device))
        values, places = (torch.tensor(totals, device=device)[:, None] + log_probs).flatten().topk(2 * width)
        kept = []
        for rank, (total, place) in enumerate(zip(values.tolist(), places.tolist(), strict=True)):
            parent, token = divmod(place, log_probs.shape[1])
            sentence = [*live[parent], token]
            if token != end and len(kept) < width:
                kept.append((total, sentence, parent))
            if (token == end and rank < width) or (token != end and length == max_tokens):
                best = max(best, (total / length**length_penalty, sentence[1:]))
        totals, live, parents = zip(*kept, strict=True)
        if totals[0] / max_tokens**length_penalty <= best[0]:
            break
        rows = torch.tensor(parents, device=device)
        state = {name: tensor[rows] for name, tensor in state.items()}
    return best[1]
