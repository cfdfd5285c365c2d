"""What the ids and headings of expression tables tend to look like."""

import re
from collections.abc import Sequence
from os.path import commonprefix

from daskelm._data.annotations import MISSING_WORDS


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()), re.I)


ACCESSION = _any_of(
    r"""ENS[A-Z]*[GT]\d{6,}.* .+_at ILMN_\d+ cg\d{8} A_\d\d_P\d+ [NX][MR]_\d{6,}.* FBgn\d+ WBGene\d+ AT[1-5]G\d{5}.*
    Y[A-P][LR]\d{3}[WC].* ERCC-\d{5} (hsa|mmu)-(mir|let)-.+ (gene|probe|feature)[-_.\s]?\d+ \S+\s\(\d+\)"""
)
# Large families and genes of every tissue. Any few hundred human or mouse symbols include some.
SYMBOL = _any_of(
    r"""M?RP[LS]\d{1,2}[AXYL]? MT-(ND\d|CO\d|ATP\d|CYB).* HLA-[A-G].* Z(NF|FP)\d+ SLC\d+A\d+ C\d+orf\d+ LINC\d{5}
    (TMEM|CCDC|ANKRD|KIAA|FAM|ITG[AB]|CXCL|KRT|ADAM|ABC[A-G])\d+[A-Z]? (COL|ATP|CYP)\d+[A-F]\d+ S100A\d+
    \d{7}[A-Z]\d\dRik ACTB GAPDH B2M A1BG A2M AAAS AACS TP53 BRCA[12] EGFR ERBB2 ESR1 MYC MS4A1 CD(3[DEG]|79[AB]) NKG7
    GNLY LYZ MALAT1 XKR4 SAMD11 NOC2L ISG15 TSPAN\d+ DPM1 MKI67 EPCAM PTPRC"""
)
SAMPLE_ID = _any_of(
    r""".*[ACGT]{12,}.* GSM\d+.* [SED]RR\d{5,}.* (TCGA|GTEX|TARGET|ACH)[-.].+ .+\.(bam|sam|cram|cel)(\.gz)?
    (sample|cell|patient|subject|donor|tumou?r|control|ctrl)[-_.\s]?\d+"""
)

# The rest are matched to `heading(name)`.
GENE_ID_HEADING = _any_of(
    r"""(ensembl|entrez|hugo|hgnc|ncbi|external)?genes?((stable)?ids?(version)?|names?|symbols?|accession(number)?)?
    symbols? idref hugo hybridizationref
    (hugo|hgnc|mgi)symbol (ensembl|entrez|refseq)(ids?)? (probe|probeset|transcript|feature)(id|name)? unigene.*"""
)
GENE_FACT_HEADING = _any_of(
    r"""(gene)?(description|title|(bio)?type) (gene|effective|eff|exon(ic)?|transcript)?length(bp)?
    chr(om(osome(name)?)?)? seqnames? (gene)?(start|end|stop)(position)? strand width gc(content)? basemean
    aveexpr log2?(fc|foldchange|cpm) lfcse (adj)?p(val(ue)?|adj) qvalue fdr"""
)
# Beside a fold change, and only there, even these are no samples' names.
STATISTICS = ("stat", "t", "B", "F", "LR")
FOLD_CHANGE_HEADING = _any_of("log2?(fc|foldchange)")
DETECTION_HEADING = _any_of(r".*detection(p(val(ue)?)?)?\d* .+(pval(ue)?|beadstderr|nbeads|narrays)")
SUMMARY_HEADING = _any_of(
    r"(grand|row|column|col)?(totals?|sums?|means?)(mapped)?(counts?|reads)? average median lib(rary)?size"
)
SAMPLE_NUMBER_HEADING = _any_of(
    r"""unnamed\d+ index somajoinid
    (sample|cell|barcode|nucleus|spot|bead|well|event|obs|row)s?(id|index|idx|num(ber)?|n[or])"""
)
ID_HEADING = _any_of(
    r"""unnamed\d* x index row(names?)? id names? accession identifier barcodes?
    (sample|cell|patient|subject|case|obs)s?(id|name|barcode|number|no)? """
    + SAMPLE_NUMBER_HEADING.pattern
)
LABEL_HEADING = _any_of(
    r"""labels? class(es|label)? target group batch (cell|sub|tumou?r|cancer)?type cluster diagnosis condition status
    outcome response (sample|patient|donor|subject)(id)?"""
)
CLINICAL_HEADING = _any_of(
    r"age(at.+)? sex gender stage grade bmi (os|survival)(time|months|days|status|event) n(counts?|genes)"
)

# A word for what a column of one sample holds.
UNIT = re.compile(
    r"(?i)(?<![a-z])((raw|norm|expected|est|read|umi|eff|effective|num|scaled|log\d*)?"
    r"(counts?|reads|umis?|tpm|[fr]pkm|cpm|rpm|abundances?|lengths?|coverage)"
    r"|cov|raw|norm|normali[sz]ed|vst|rlog|tmm|log(2|10)|zscore|signal|intensity|stdev|stderr)(?![a-z])"
)

COUNTER = re.compile(
    r"X?__\w+|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique|N_(unmapped|multimapping|noFeature|ambiguous)"
)

# R puts a letter before a number that heads a column, and pandas a point after it once one is missing.
WHOLE_NUMBER = re.compile(r"[VX]?(0|[1-9]\d{0,17})(\.0)?")
# No annotation has this many genes, and any few hundred Entrez ids include a larger one.
MOST_ROWS = 100_000
PUNCTUATION = re.compile(r"[-/ _|:()]")
# Entrez's human ids begin 1, 2, 3, 9, 10, as densely as the numbers of a filtered table would.
NOT_ENTREZ = frozenset(range(4, 9))


def heading(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def loose(name: str) -> str:
    """Spell a gene's name without letter case, the dots and the X that R puts into names, and Seurat's dashes."""
    name = PUNCTUATION.sub(".", name.casefold())
    return name[1:] if name[:1] == "x" and name[1:2].isdecimal() else name


def is_id_heading(name: str) -> bool:
    name = heading(name)
    return not name or bool(ID_HEADING.fullmatch(name) or GENE_ID_HEADING.fullmatch(name))


def is_label_heading(name: str) -> bool:
    return bool(LABEL_HEADING.fullmatch(heading(name)))


def is_gene_fact(name: str) -> bool:
    return bool(GENE_FACT_HEADING.fullmatch(heading(name)))


def rates_a_sample(name: str) -> bool:
    """Tell whether a column rates a sample, as ``S1.Detection Pval`` does. ``adj.P.Val`` is about the gene."""
    return bool(DETECTION_HEADING.fullmatch(heading(name))) and not is_gene_fact(name)


def is_gene(name: str) -> bool:
    return bool(ACCESSION.fullmatch(name) or SYMBOL.fullmatch(name))


def is_summary(name: str) -> bool:
    return bool(COUNTER.fullmatch(name) or SUMMARY_HEADING.fullmatch(heading(name)))


def are_row_numbers(ids: Sequence[str]) -> bool:
    return len(ids) > 1 and ids[0] in ("0", "1") and all(name == str(n) for n, name in enumerate(ids, int(ids[0])))


def as_numbers(ids: Sequence[str]) -> set[int]:
    """Return the ids as numbers, or an empty set if any that is not missing is other than a whole number."""
    if not all(WHOLE_NUMBER.fullmatch(name) or name in MISSING_WORDS for name in ids):
        return set()
    return {int(match[1]) for match in map(WHOLE_NUMBER.fullmatch, ids) if match}


def look_like_row_numbers(ids: Sequence[str]) -> bool:
    """Tell row numbers from Entrez ids. In any order, they include 0, or begin near it and leave few numbers out."""
    numbers = as_numbers(ids)
    if len(numbers) < 2 or len(numbers) < len(ids):
        return False
    if 0 in numbers or max(numbers) == len(numbers):
        return True
    gap = max(numbers) / len(numbers)
    return gap < 10 and _begin_near_zero(numbers) and not (gap < 3 and NOT_ENTREZ.isdisjoint(numbers))


def may_be_row_numbers(ids: Sequence[str]) -> bool:
    """Also accept the row numbers of a few genes out of many, which differ from Entrez ids only in being small."""
    numbers = as_numbers(ids)
    are_small = len(numbers) >= 100 and max(numbers) < MOST_ROWS and _begin_near_zero(numbers)
    return are_small or look_like_row_numbers(ids)


def _begin_near_zero(numbers: set[int]) -> bool:
    return min(numbers) < 10 * max(numbers) / len(numbers)


def is_numbering(name: str, cells: Sequence[str]) -> bool:
    """Whether a column may hold no more than row numbers, which R and pandas keep through sorting and filtering."""
    is_unnamed = re.fullmatch(r"|x|index|no?|nr|row(names?)?|unnamed\d*|column1", heading(name))
    return bool(is_unnamed) and all(cell.isdecimal() and cell == str(int(cell[:5])) for cell in cells)


def describes_samples(name: str) -> bool:
    return is_label_heading(name) or bool(CLINICAL_HEADING.fullmatch(heading(name)))


def share_like(pattern: re.Pattern[str], names: Sequence[str]) -> float:
    some = names[:: len(names) // 2000 + 1]
    return sum(bool(pattern.fullmatch(name[:200])) for name in some) / max(len(some), 1)


def common_start(names: Sequence[str]) -> str:
    return commonprefix(list(names))  # noqa: RUF071
