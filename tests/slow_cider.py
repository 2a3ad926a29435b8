from pycocoevalcap.cider.cider_scorer import CiderScorer


def slow_cider(candidate, references, corpus):
    """pycocoevalcap's, with the document frequencies of `corpus`, which it takes from its own references."""
    scorer = CiderScorer()
    for own in corpus:
        scorer += ("x", own)
    scorer.compute_doc_freq()
    scorer.ctest[0], scorer.crefs[0] = (own := CiderScorer(candidate, references)).ctest[0], own.crefs[0]
    return scorer.compute_cider()[0]
