import type { JSX } from 'preact';
import { useRef, useState } from 'preact/hooks';

/** With flags set as code, so that none is broken at a hyphen. */
export function Prose({ text }: { text: string }): JSX.Element {
  const parts = text.split(/(--[a-z][\w-]*(?: \d+\b)?)/);
  return <>{parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</>;
}

export function Remedy({ text }: { text: string }): JSX.Element {
  return (
    <p>
      <Prose text={text} />
    </p>
  );
}

/** Flags of `vllm serve`, to paste. */
export function Flags({ flags }: { flags: string }): JSX.Element | null {
  const [copied, setCopied] = useState('');
  const code = useRef<HTMLParagraphElement>(null);
  const copy = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(flags);
      setCopied(flags);
    } catch {
      // Browsers give no clipboard to plain HTTP beyond loopback. The keyboard can still copy what is selected.
      if (code.current) getSelection()?.selectAllChildren(code.current);
    }
  };
  if (!flags) return null;
  return (
    <div class="flags">
      <p ref={code}>
        <Prose text={flags} />
      </p>
      <button type="button" onClick={copy}>
        {copied === flags ? 'Copied' : 'Copy'}
      </button>
    </div>
  );
}
